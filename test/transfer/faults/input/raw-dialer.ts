import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { jsonFrame, Kind, sign, Wire, type Step } from './wire.js';

export const randomId = (): string => randomBytes(16).toString('hex');

export const introduce = (engineId: string) => ({ engineId, address: 'raw:1', transports: ['shm', 'tcp'], dials: 1 });

interface Reply<Body> {
  id: number;
  body: Body;
  error?: { code: string };
}

/** The dialing side of a session, one step at a time, so that a test can depart from the protocol at any of them. */
export class RawDialer {
  readonly engineId = randomId();
  control!: Wire;
  session!: { sessionId: string; key: Buffer };
  readonly #wires: Wire[] = [];
  #lastRequestId = 0;

  constructor(
    readonly address: string,
    readonly secret = '',
  ) {}

  dial(): Wire {
    const wire = Wire.dial(this.address);
    this.#wires.push(wire);
    return wire;
  }

  hello(fields: object = {}) {
    return { versions: [2], nonce: randomId(), secured: this.secret !== '', ...fields };
  }

  /** Steps 1 to 4. `answer` is the listener's proof or its refusal. */
  async prove(key: Buffer | string = this.secret, fields: object = {}) {
    const wire = this.dial();
    const hello = this.hello(fields);
    await wire.sendStep(hello);
    const challenge = await wire.takeStep();
    const facts = [hello.versions, challenge.version, hello.nonce, challenge.nonce, challenge.engineId];
    const proof = sign(key, 'dialer', facts).toString('hex');
    await wire.sendStep({ proof });
    const answer = await wire.takeStep();
    if (!answer.refusal) assert.equal(answer.proof, sign(key, 'listener', facts).toString('hex'));
    return { wire, hello, proof, challenge, answer, sessionKey: sign(key, 'session', facts) };
  }

  async open(fields: object = {}): Promise<this> {
    const { wire, challenge, sessionKey } = await this.prove(this.secret, fields);
    await wire.sendStep({ purpose: 'open', introduction: { ...fields, ...introduce(this.engineId) } });
    assert.equal((await wire.takeStep()).refusal, undefined);
    this.control = wire;
    this.session = { sessionId: challenge.nonce, key: sessionKey };
    return this;
  }

  async further(purpose: object): Promise<{ wire: Wire; answer: Step }> {
    const { wire } = await this.prove(this.session.key, { sessionId: this.session.sessionId });
    await wire.sendStep(purpose);
    return { wire, answer: await wire.takeStep() };
  }

  async lane(laneId: number): Promise<Wire> {
    const { wire, answer } = await this.further({ purpose: 'lane', laneId, dialerServes: false });
    assert.deepEqual(answer, {});
    return wire;
  }

  async ask<Body>(type: string, body: object = {}): Promise<Reply<Body>> {
    await this.control.write(jsonFrame(Kind.request, { id: ++this.#lastRequestId, type, body }));
    return this.control.takeJson(Kind.reply);
  }

  async lookUp(name: string): Promise<number> {
    return (await this.ask<{ exposureId: number }>('lookup', { name })).body.exposureId;
  }

  close(): void {
    for (const wire of this.#wires) wire.close();
  }
}
