// An engine in another process or thread that makes calls of its own.
import { execFile, spawn } from 'node:child_process';
import { promisify } from 'node:util';
import { Engine, type FarlaneError, type Peer } from 'farlane';
import { pattern } from '../../../../support/bytes.js';
import { EngineDriver, type EngineOptions } from '../../../../support/drivers.js';
import { Driver } from '../../../../support/remote-calls.js';
import { Inbox } from '../../../../support/inbox.js';
import { holdings } from './holdings.js';
import { checkedLoad, flood, FLOOD_VALUES, Load } from './load.js';

export async function start(options?: EngineOptions): Promise<Actor> {
  return new Actor(await Engine.start(options));
}

export class Actor extends Driver {
  readonly address;
  readonly #engine;

  constructor(engine: Engine) {
    super();
    this.address = engine.address;
    this.#engine = engine;
  }

  engine() {
    return new EngineDriver(this.#engine);
  }

  /** The other side learns of it through `answer`, or a listener of its own. */
  async call(address: string) {
    const peer = await this.#engine.connect(address);
    await peer.notify('hello');
    return new Caller(this.#engine, peer);
  }

  async answer() {
    const inbox = new Inbox(this.#engine);
    const [hello] = await inbox.take(1);
    inbox.close();
    return new Caller(this.#engine, hello!.from);
  }

  holdings() {
    return holdings();
  }

  /** Gives what the descriptors of a child process lead to. */
  async descriptorsOfChild() {
    return (await promisify(execFile)('ls', ['-l', '/proc/self/fd'])).stdout;
  }

  /** Gives the id of a child that outlives this process, for a minute at most. */
  leaveChild() {
    return spawn('sleep', ['60'], { stdio: 'ignore' }).pid!;
  }

  exit() {
    process.exit(0);
  }
}

export class Caller extends Driver {
  readonly #engine;
  readonly #peer;

  constructor(engine: Engine, peer: Peer) {
    super();
    this.#engine = engine;
    this.#peer = peer;
  }

  async checkedLoad(name: string) {
    return checkedLoad(this.#engine, await this.#peer.region(name));
  }

  async flood(name: string, from: 'regions' | 'buffers' = 'regions') {
    return flood(this.#engine, await this.#peer.region(name), from);
  }

  async floodGrant(token: string, from: 'regions' | 'buffers' = 'regions') {
    return flood(this.#engine, await this.#peer.open(token), from);
  }

  async floodWith(name: string, value: number) {
    const remote = await this.#peer.region(name);
    const local = (await this.#engine.allocate(remote.byteLength)).view().fill(value);
    return new Load([() => remote.write(local)]);
  }

  async openGrant(token: string) {
    await this.#peer.open(token);
  }

  /** Reads a name whose regions each hold one value. A read that mixes two fails the load. */
  async readUniform(name: string) {
    const remote = await this.#peer.region(name);
    const locals = [(await this.#engine.allocate(remote.byteLength)).view(), Buffer.alloc(remote.byteLength)];
    return new Load(
      locals.map((local) => async () => {
        await remote.read(local.fill(0));
        if (local[0] === 0 || !local.subarray(1).equals(local.subarray(0, -1))) {
          throw new Error(`one read gave the values ${[...new Set(local)].join(', ')}`);
        }
      }),
    );
  }

  /** Returns with one write of `FLOOD_VALUES[0]` in flight. It goes in many chunks, each needing this event loop. */
  async beginWrite(name: string) {
    const remote = await this.#peer.region(name);
    return new PendingWrite(remote.write(Buffer.alloc(remote.byteLength, FLOOD_VALUES[0])));
  }

  /** Looks the region up now, so that a later call needs no more than its bytes to cross. */
  async open(name: string) {
    const remote = await this.#peer.region(name);
    const local = await this.#engine.allocate(remote.byteLength);
    return new Copier(async (op, seed, options) => {
      local.view().set(pattern(local.byteLength, seed));
      await (op === 'read' ? remote.read(local) : remote.write(local, options));
      return Buffer.from(local.view());
    });
  }

  /** Sends the numbers from `first` on, without waiting for one before the next. */
  async notifyNumbers(first: number, count: number, paddedLength: number) {
    const texts = Array.from({ length: count }, (_, index) => String(first + index).padEnd(paddedLength));
    await Promise.all(texts.map((text) => this.#peer.notify(text)));
  }
}

export class PendingWrite extends Driver {
  readonly #outcome;

  constructor(write: Promise<void>) {
    super();
    this.#outcome = write.then(
      () => 'written',
      (error: FarlaneError) => error.code,
    );
  }

  outcome() {
    return this.#outcome;
  }
}

type WriteOptions = { notify?: string; timeoutMs?: number };
type Copy = (op: 'read' | 'write', seed: number, options?: WriteOptions) => Promise<Buffer>;

export class Copier extends Driver {
  readonly #copy;

  constructor(copy: Copy) {
    super();
    this.#copy = copy;
  }

  read() {
    return this.#copy('read', 0);
  }

  /** Writes `pattern(byteLength, seed)`. */
  async write(seed: number, options?: WriteOptions) {
    await this.#copy('write', seed, options);
  }
}
