import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { introduce, randomId } from './raw-dialer.js';
import { HungUp, jsonFrame, Kind, sign, Wire } from './wire.js';

export const EXPOSURE_ID = 7;

/** Plays an owner whose every name is one region. A test replaces the parts that should misbehave. */
export class RawListener {
  readonly engineId = randomId();
  readonly wires: Wire[] = [];
  readonly replies: Record<string, (body: never) => unknown> = {
    lookup: () => ({ exposureId: EXPOSURE_ID, byteLength: 2 ** 20, access: 'read-write', memoryKind: 'allocated' }),
  };
  onConnection = (wire: Wire): Promise<void> => this.#answer(wire);
  onLane: (wire: Wire) => Promise<void> = () => Promise.resolve();
  readonly #keysBySessionId = new Map<string, Buffer>();
  readonly #server = createServer((socket) => {
    const wire = new Wire(socket);
    this.wires.push(wire);
    this.onConnection(wire).catch((error: unknown) => {
      if (!(error instanceof HungUp)) throw error;
    });
  });

  static async start(): Promise<RawListener> {
    const listener = new RawListener();
    await once(listener.#server.listen(0, '127.0.0.1'), 'listening');
    return listener;
  }

  get address(): string {
    return `127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
  }

  [Symbol.dispose](): void {
    this.#server.close();
    for (const wire of this.wires) wire.close();
  }

  async #answer(wire: Wire): Promise<void> {
    const { versions, sessionId, ...hello } = await wire.takeStep();
    const nonce = randomId();
    const facts = [versions, 2, hello.nonce, nonce, this.engineId];
    const key = sessionId ? this.#keysBySessionId.get(sessionId)! : '';
    this.#keysBySessionId.set(nonce, sign(key, 'session', facts));
    await wire.sendStep({ version: 2, nonce, engineId: this.engineId, knowsSession: sessionId !== undefined });
    await wire.takeStep();
    await wire.sendStep({ proof: sign(key, 'listener', facts).toString('hex') });
    if ((await wire.takeStep()).purpose === 'lane') {
      await wire.sendStep({});
      return this.onLane(wire);
    }
    await wire.sendStep({ introduction: introduce(this.engineId) });
    for (;;) {
      const { id, type, body } = await wire.takeJson<{ id: number; type: string; body: never }>(Kind.request);
      if (type === 'goodbye') return wire.close();
      await wire.write(jsonFrame(Kind.reply, { id, body: this.replies[type]?.(body) ?? {} }));
    }
  }
}
