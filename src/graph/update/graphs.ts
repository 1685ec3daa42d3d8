// The operations on whole graphs. They work in ids, and no query's limit on memory holds for them.
import { FarlaneError, printable, type Deadline } from '../../core/index.js';
import { DEFAULT_GRAPH, UNBOUND } from '../model/ids.js';
import { checkStorable } from '../model/terms.js';
import { pace } from '../pace.js';
import { DEFAULT_KEY, type GraphOperation } from '../query/update-plan.js';
import { checkArrayBytes } from '../storage/arrays.js';
import type { Transaction } from '../storage/backend.js';
import { ChangeBuilder, QUAD_WORDS } from '../storage/change.js';
import { emptiedPartition, type Partition } from '../storage/partition.js';
import { quadsIn, type Graphs } from '../storage/quads.js';
import { holds } from '../storage/records.js';
import type { UpdateResult } from '../types.js';

type OperationOf<Type> = GraphOperation & { type: Type };

/** Deleting so many quads one by one takes longer than writing empty arrays to a folder. */
const MANY_QUADS = 8192;

export const NO_CHANGE: UpdateResult = { addedCount: 0, deletedCount: 0 };

/** `UNBOUND` for a named graph that has no quads. */
function idOfGraph(partition: Partition, key: string): number {
  if (key === DEFAULT_KEY) return DEFAULT_GRAPH;
  const [id, { graphs }] = [new ChangeBuilder(partition).idOf(key), partition.statistics];
  return holds(graphs, 0, graphs.length, id) ? id : UNBOUND;
}

/** With `to`, as they would be in that graph. */
async function collect(partition: Partition, from: Graphs[], deadline: Deadline, to?: number): Promise<Uint32Array> {
  const parts: Uint32Array[] = [];
  let length = 0;
  for (const graphs of from.filter((each) => each !== UNBOUND)) {
    for (const { ids, rowCount } of quadsIn(partition, graphs)) {
      for (let row = 0; to !== undefined && row < rowCount; row++) ids[row * QUAD_WORDS + 3] = to;
      if (rowCount > 0) parts.push(ids.subarray(0, rowCount * QUAD_WORDS));
      checkArrayBytes('the quads of one change', 4 * (length += rowCount * QUAD_WORDS));
      await pace();
      deadline.throwIfExpired();
    }
  }
  const quads = new Uint32Array(length);
  for (let part; (part = parts.pop()); await pace()) quads.set(part, (length -= part.length));
  return quads;
}

export async function clear(
  transaction: Transaction,
  wanted: OperationOf<'clear'>['graphs'],
  deadline: Deadline,
): Promise<UpdateResult> {
  const { partition } = transaction;
  const { quadCount, graphs: named } = partition.statistics;
  const graphs = typeof wanted === 'string' ? wanted : idOfGraph(partition, wanted.key);
  if (graphs === 'named' && named.length === 0) return NO_CHANGE;
  const isAll = graphs === 'all' || (graphs === DEFAULT_GRAPH && named.length === 0);
  const deleted = isAll && quadCount >= MANY_QUADS ? undefined : await collect(partition, [graphs], deadline);
  if (deleted && (quadCount < MANY_QUADS || deleted.length < quadCount * QUAD_WORDS))
    return transaction.apply({ ...new ChangeBuilder(partition).finish(), deleted });
  await transaction.load(() => Promise.resolve({ partition: emptiedPartition(partition), change: undefined }));
  return { addedCount: 0, deletedCount: quadCount };
}

/** An empty graph is not recorded, so all that CREATE can do is fail. */
export function create({ partition }: Transaction, { graph, isSilent }: OperationOf<'create'>): UpdateResult {
  if (isSilent || idOfGraph(partition, graph) === UNBOUND) return NO_CHANGE;
  const message = `cannot create the graph ${printable(graph.slice(0, 200))}: it has quads already`;
  throw new FarlaneError('INVALID_ARGUMENT', message, { hint: 'CREATE SILENT leaves it as it is.' });
}

/** A named source with no quads is a failure, so that a misspelt name does not empty the target. */
export async function transfer(
  transaction: Transaction,
  { type, from, to, isSilent }: OperationOf<'add' | 'copy' | 'move'>,
  deadline: Deadline,
): Promise<UpdateResult> {
  const { partition } = transaction;
  const source = idOfGraph(partition, from);
  if (from === to || (source === UNBOUND && isSilent)) return NO_CHANGE;
  if (source === UNBOUND) {
    const message = `cannot ${type} the graph ${printable(from.slice(0, 200))}: it has no quads`;
    throw new FarlaneError('INVALID_ARGUMENT', message, { hint: 'With SILENT, nothing is done in that case.' });
  }
  checkStorable(to);
  const builder = new ChangeBuilder(partition);
  const added = await collect(partition, [source], deadline, to === DEFAULT_KEY ? DEFAULT_GRAPH : builder.intern(to));
  const emptied = { add: [], copy: [to], move: [from, to] }[type].map((key) => idOfGraph(partition, key));
  return transaction.apply({ ...builder.finish(), deleted: await collect(partition, emptied, deadline), added });
}
