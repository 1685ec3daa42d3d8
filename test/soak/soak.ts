import { setTimeout as sleep } from 'node:timers/promises';
import { Engine, type Transport } from 'farlane';
import { inject, planFault } from '../model/faults.js';
import { Random } from '../model/random.js';
import { SimulatedFabric } from '../support/simulated-fabric.js';
import { assertNoMisuse, installFabric } from '../support/simulation.js';
import { secretOf } from './member.js';
import type { Participant } from './participant.js';
import { Seat } from './seat.js';
import { assertFlat, type Usage } from './usage.js';

const FAULTS_PER_CYCLE = 12;
const FAULTS_PER_STOP = 6;

export interface SoakReport {
  seconds: number;
  faults: Record<string, number>;
  /** Of every process that took part. */
  totals: ReturnType<Participant['totals']>[];
  /** For each long-lived process, one after each cycle. */
  samples: Usage[][];
}

/**
 * Three processes that all call each other, and share a cache on each transport. Two live throughout, and the third is
 * killed at the end of each cycle.
 */
class Soak {
  readonly report: SoakReport = { seconds: 0, faults: {}, totals: [], samples: [[], []] };
  readonly #random: Random;
  #startedCount = 0;

  constructor(
    readonly seed: number,
    readonly seats: Seat[],
    readonly headAddress: string,
    readonly fabric: SimulatedFabric | undefined,
  ) {
    this.#random = new Random(seed);
  }

  async run(seconds: number, onCycle?: (report: SoakReport) => void): Promise<SoakReport> {
    const startMs = performance.now();
    const survivors = this.seats.slice(0, 2);
    await this.#begin();
    // A trend takes two samples.
    do {
      await this.#cycle(survivors, this.seats[2]!);
      this.report.seconds = (performance.now() - startMs) / 1000;
      onCycle?.(this.report);
    } while (this.report.seconds < seconds || this.report.samples[0]!.length < 2);
    for (const { participant } of this.seats) this.report.totals.push(await participant.totals());
    if (this.fabric) assertNoMisuse(this.fabric);
    this.report.samples.forEach((samples, index) => assertFlat(samples, `process ${index}`));
    return this.report;
  }

  async #begin(): Promise<void> {
    await Promise.all(this.seats.map((seat) => this.#start(seat)));
    for (const [index, seat] of this.seats.entries()) await this.#introduce(seat, this.seats.slice(0, index));
    await Promise.all(this.seats.map(({ participant }) => participant.joinCaches()));
  }

  async #cycle(survivors: Seat[], victim: Seat): Promise<void> {
    const random = this.#random;
    for (let count = 1; count <= FAULTS_PER_CYCLE; count++) {
      await sleep(random.between(0, 150));
      const seat = random.pick(this.seats);
      if (count % FAULTS_PER_STOP === 1) {
        await this.#stop(seat, random.magnitude(1500));
        continue;
      }
      const transport = random.pick([...seat.proxies.keys()]);
      const fault = planFault(random, transport === 'rdma');
      this.#count(fault.kind);
      await inject(fault, seat.proxies.get(transport)!, this.fabric);
    }
    // A first handshake is not retried, and a restart makes several.
    this.fabric?.heal();
    await this.#restart(victim, survivors);
    const usages = await Promise.all(survivors.map(({ participant }) => participant.sample()));
    usages.forEach((usage, index) => this.report.samples[index]!.push(usage));
  }

  async #stop(seat: Seat, durationMs: number): Promise<void> {
    this.#count('SIGSTOP');
    seat.signal('SIGSTOP');
    await sleep(durationMs);
    seat.signal('SIGCONT');
  }

  async #restart(victim: Seat, survivors: Seat[]): Promise<void> {
    const { id } = victim.member;
    this.#count('SIGKILL');
    for (const { participant } of survivors) await participant.expectDeathOf(id);
    this.report.totals.push(await victim.participant.totals());
    await sleep(this.#random.between(0, 50));
    await victim.kill();
    await this.#start(victim);
    await this.#introduce(victim, survivors);
    await victim.participant.joinCaches();
    await Promise.all(survivors.map(({ participant }) => participant.forget(id)));
  }

  #start(seat: Seat): Promise<void> {
    return seat.start(this.#startedCount++, this.seed, this.headAddress, this.fabric?.env);
  }

  /** The side that dials first makes every connection of the pair, and it learns of a death in another way. */
  async #introduce(newcomer: Seat, others: Seat[]): Promise<void> {
    for (const other of others) {
      const [first, second] = this.#random.chance(0.75) ? [other, newcomer] : [newcomer, other];
      await first.participant.makeRoomFor(second.member.id);
      await second.participant.makeRoomFor(first.member.id);
      await first.participant.callOn(second.member);
      await second.participant.callOn(first.member);
    }
  }

  #count(kind: string): void {
    this.report.faults[kind] = (this.report.faults[kind] ?? 0) + 1;
  }
}

/** Runs whole cycles until the time is up. It rejects on a wrong byte, a hang, a crash or a leak. */
export async function soak(seed: number, seconds: number, onCycle?: (report: SoakReport) => void): Promise<SoakReport> {
  // The head moves no bytes, but it must have a transport in common with each member.
  const fabric = SimulatedFabric.isBuilt ? installFabric() : undefined;
  const transports: Transport[] = fabric ? ['shm', 'tcp', 'rdma'] : ['shm', 'tcp'];
  await using head = await Engine.start({ transports, secret: secretOf(seed), metadata: 'embedded' });
  let onCrash!: (error: Error) => void;
  const crash = new Promise<never>((_, reject) => (onCrash = reject));
  const seats = await Promise.all([0, 1, 2].map(() => Seat.create(transports, onCrash)));
  try {
    return await Promise.race([new Soak(seed, seats, head.address, fabric).run(seconds, onCycle), crash]);
  } catch (error) {
    throw new Error(`the soak failed with FARLANE_SEED=${seed}`, { cause: error });
  } finally {
    await Promise.all(seats.map((seat) => seat.close()));
  }
}
