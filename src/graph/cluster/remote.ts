import { ignore, type Deadline } from '../../core/index.js';
import type { MemoryLimits } from '../memory.js';
import { ownerOf } from '../model/ids.js';
import type { Table } from '../model/table.js';
import type { Explored, Remote, Strategy } from '../storage/backend.js';
import type { Step } from '../storage/explore.js';
import { prefersReading } from './choice.js';
import type { Generation } from './generation.js';
import { Reading } from './reading.js';
import { RemoteEdges } from './remote-edges.js';
import type { RemotePart } from './remote-part.js';
import { groupRows, valueAt } from './rows.js';
import { canShip, ship } from './shipping.js';

type Source = AsyncGenerator<Explored>;

/** Takes from each in turn, while all of them work on their next. */
async function* interleave(sources: Source[]): Source {
  const begin = (source: Source): [Source, Promise<IteratorResult<Explored>>] => {
    const next = source.next();
    next.catch(ignore);
    return [source, next];
  };
  const turns = sources.map(begin);
  try {
    for (let turn; (turn = turns.shift());) {
      const result = await turn[1];
      if (result.done) continue;
      turns.push(begin(turn[0]));
      yield result.value;
    }
  } finally {
    for (const [source] of turns) source.return(undefined).catch(ignore);
  }
}

/** The other nodes, for one query. */
export class ClusterRemote implements Remote {
  readonly #generation: Generation;
  readonly #strategy: Strategy;
  readonly #deadline: Deadline;
  readonly #running = new Set<Source>();

  constructor(generation: Generation, strategy: Strategy, deadline: Deadline) {
    this.#generation = generation;
    this.#strategy = strategy;
    this.#deadline = deadline;
  }

  idsOf(keys: readonly string[]): Promise<Uint32Array> {
    return this.#generation.terms.idsOf(keys, this.#deadline);
  }

  keysOf(ids: Uint32Array, limits: MemoryLimits): Promise<string[]> {
    return this.#generation.terms.keysOf(ids, limits, this.#deadline);
  }

  async *explore(steps: readonly Step[], input: Table): Source {
    const { parts, partition } = this.#generation;
    const { from, scans } = steps[0]!;
    const byOwner = scans
      ? undefined
      : groupRows(input, (row) => ownerOf(valueAt(input, row, from), partition.nodeCount));
    const sources = parts.flatMap((theirs) => {
      const rows = byOwner ? byOwner.get(theirs.member.node) : input;
      return rows ? [this.#exploreAt(theirs, steps, rows)] : [];
    });
    const source = sources.length === 1 ? sources[0]! : interleave(sources);
    this.#running.add(source);
    try {
      yield* source;
    } finally {
      this.#running.delete(source);
    }
  }

  /** Ends what the query has left unfinished. */
  close(): void {
    for (const source of this.#running) source.return(undefined).catch(ignore);
  }

  #exploreAt(part: RemotePart, steps: readonly Step[], rows: Table): Source {
    const strategy = this.#strategy;
    const reads = strategy === 'auto' ? prefersReading(steps[0]!, rows, this.#generation) : strategy === 'read';
    if (!reads && canShip(steps, rows.width)) return ship(part, steps, rows, this.#deadline);
    return this.#read(part, steps, rows);
  }

  async *#read(part: RemotePart, steps: readonly Step[], rows: Table): Source {
    const { nodeCount } = this.#generation.partition;
    const reading = new Reading(RemoteEdges.of(await part.open(this.#deadline), nodeCount), steps, this.#deadline);
    yield* steps[0]!.scans ? reading.fromIndex(rows, nodeCount) : reading.fromRows(rows);
  }
}
