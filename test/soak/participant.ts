import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { Engine, type FarlaneError, type Notification, type Region, type Transport } from 'farlane';
import { serveGrantTrials } from '../model/grant-trial.js';
import { Random } from '../model/random.js';
import { withoutHanging } from '../model/timing.js';
import { freePort } from '../support/metadata-servers.js';
import { Driver } from '../support/remote-calls.js';
import { CacheLoad } from './cache-load.js';
import { initialScratch, SCRATCH_BYTES, scratchName, secretOf, type Member, type Message } from './member.js';
import { Pacer } from './pacer.js';
import { noTraffic, Stream, type Traffic } from './stream.js';
import { measureUsage } from './usage.js';

/** Three participants and their supervisor share one core. */
const CORE_SHARE = 0.27;

/** The longer stops outlast it, so that a holder drops off the list and comes back. */
const LEASE_MS = 1000;

/** What a participant holds for one other, on one transport. */
interface Relation {
  memberId: number;
  transport: Transport;
  scratch: Region;
  askedCount: number;
  stream?: Stream;
  running?: Promise<void>;
}

/** One process of the soak. Any check that fails in the background ends it, which its supervisor reports. */
export class Participant extends Driver {
  readonly #engines = new Map<Transport, Engine>();
  readonly #traffic = new Map<Transport, Traffic>();
  readonly #cacheLoads = new Map<Transport, CacheLoad>();
  readonly #pacer = new Pacer(CORE_SHARE);
  #relations: Relation[] = [];
  #id = 0;
  #seed = 0;
  #isPaused = false;
  readonly #rounds = new Set<Promise<void>>();

  /** Others reach each engine through its proxy. Gives the addresses that the engines listen on. */
  async start({ id, addresses }: Member, seed: number, headAddress: string): Promise<Member['addresses']> {
    [this.#id, this.#seed] = [id, seed];
    const metadata = { url: `farlane://${headAddress}`, leaseMs: LEASE_MS };
    const listening: Member['addresses'] = [];
    for (const [transport, advertise] of addresses) {
      const listen = `127.0.0.1:${await freePort()}`;
      const engine = await Engine.start({
        transports: [transport],
        secret: secretOf(seed),
        listen,
        advertise,
        metadata,
      });
      listening.push([transport, listen]);
      this.#engines.set(
        transport,
        engine.on('notification', (notification) => this.#receive(transport, notification)),
      );
      serveGrantTrials(engine);
      this.#traffic.set(transport, noTraffic());
    }
    return listening;
  }

  /** Resolves once a first round has passed in the cache of every transport. */
  async joinCaches(): Promise<void> {
    const starts = [...this.#engines].map(async ([transport, engine], index) => {
      const random = new Random(this.#seed ^ Math.imul(~((this.#id << 2) + index), 0x9e3779b1));
      const load = await CacheLoad.open(engine, transport, this.#id, random);
      this.#cacheLoads.set(transport, load);
      await load.playRound();
      this.#run(load).catch((error: unknown) => {
        throw new Error(`the cache of process ${this.#id} over ${transport} failed`, { cause: error });
      });
    });
    await Promise.all(starts);
  }

  async makeRoomFor(memberId: number): Promise<void> {
    for (const [transport, engine] of this.#engines) {
      const scratch = await engine.allocate(SCRATCH_BYTES);
      scratch.view().set(initialScratch(memberId));
      await scratch.expose({ name: scratchName(memberId), access: 'read-write' });
      this.#relations.push({ memberId, transport, scratch, askedCount: 0 });
    }
  }

  /** Resolves once a first round has passed on every transport. */
  async callOn({ id, addresses }: Member): Promise<void> {
    const starts = addresses.map(async ([transport, ownerAddress], index) => {
      const relation = this.#relation(id, transport)!;
      const stream = await Stream.open({
        memberId: this.#id,
        engine: this.#engines.get(transport)!,
        transport,
        ownerAddress,
        random: new Random(this.#seed ^ Math.imul((this.#id << 17) + (id << 2) + index, 0x9e3779b1)),
        traffic: this.#traffic.get(transport)!,
      });
      relation.stream = stream;
      await stream.playRound();
      relation.running = this.#run(stream).catch((error: unknown) => {
        throw new Error(`the calls of process ${this.#id} to process ${id} over ${transport} failed`, { cause: error });
      });
    });
    await Promise.all(starts);
  }

  expectDeathOf(memberId: number): void {
    for (const { stream } of this.#relationsTo(memberId)) stream!.ownerIsDoomed = true;
  }

  /** Resolves once the engines have found out by themselves that the member is dead. */
  async forget(memberId: number): Promise<void> {
    for (const { running, stream, scratch } of this.#relationsTo(memberId)) {
      await running;
      this.#relations = this.#relations.filter((relation) => relation.scratch !== scratch);
      await stream!.close();
      await scratch.close();
    }
  }

  /** Measures between rounds, so that what calls in flight hold does not count. */
  async sample() {
    this.#isPaused = true;
    await Promise.all(this.#rounds);
    return measureUsage([...this.#engines.values()]).finally(() => (this.#isPaused = false));
  }

  totals() {
    const { user, system } = process.cpuUsage();
    const traffic = [...this.#traffic].map(([transport, counts]) => ({
      transport,
      ...counts,
      retries: this.#engines.get(transport)!.stats().retries,
    }));
    const caches = [...this.#cacheLoads].map(([transport, { counts }]) => ({ transport, ...counts }));
    return { traffic, caches, cpuSeconds: (user + system) / 1e6 };
  }

  async #run(stream: { hasEnded?: boolean; playRound(): Promise<void> }): Promise<void> {
    while (!stream.hasEnded) {
      await this.#pacer.wait();
      while (this.#isPaused) await sleep(10);
      const round = withoutHanging('a round', stream.playRound());
      this.#rounds.add(round);
      await round.finally(() => this.#rounds.delete(round));
    }
  }

  #relationsTo(memberId: number): Relation[] {
    return this.#relations.filter((relation) => relation.memberId === memberId);
  }

  #relation(memberId: number, transport: Transport): Relation | undefined {
    return this.#relationsTo(memberId).find((relation) => relation.transport === transport);
  }

  #receive(transport: Transport, { from, message: text }: Notification): void {
    const message = JSON.parse(text.toString()) as Message;
    const relation = this.#relation(message.memberId, transport);
    if (!relation) return;
    if (message.kind === 'answer') return relation.stream!.receive(message);
    const { number } = message;
    assert.equal(number, ++relation.askedCount, 'a notification was lost or came twice');
    const answer: Message = { kind: 'answer', memberId: this.#id, number, checksum: crc32(relation.scratch.view()) };
    from.notify(JSON.stringify(answer)).catch((error: FarlaneError) => {
      if (!relation.stream?.ownerIsDoomed || error.code !== 'PEER_UNREACHABLE') throw error;
    });
  }
}
