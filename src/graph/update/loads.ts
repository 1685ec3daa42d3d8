// The three ways to load: adding to the graph, replacing one of its graphs, and the operation LOAD.
import { fileURLToPath } from 'node:url';
import { FarlaneError, inContext, printable, type Deadline } from '../../core/index.js';
import { DEFAULT_KEY, type GraphOperation } from '../query/update-plan.js';
import type { Backend, Transaction } from '../storage/backend.js';
import type { LoadInput, LoadOptions, LoadResult, UpdateResult } from '../types.js';
import { clear, NO_CHANGE } from './graphs.js';

/** Its `addedCount` is that of this node. */
async function loadInto(
  target: Pick<Backend, 'load'> | Transaction,
  input: LoadInput,
  options: LoadOptions,
  deadline: Deadline,
  onStart?: () => void,
): Promise<LoadResult> {
  let report: LoadResult = { readCount: 0, addedCount: 0 };
  await target.load(async (base, resolve) => {
    onStart?.();
    const { loadPartition } = await import('../loading/load.js');
    const { readCount, skipped, ...built } = await loadPartition(base, input, options, resolve, deadline);
    const addedCount = built.partition.statistics.quadCount - base.statistics.quadCount;
    report = { readCount, ...(skipped && { skipped }), addedCount };
    return built;
  }, deadline);
  return report;
}

export async function load(
  backend: Backend,
  input: LoadInput,
  options: LoadOptions,
  deadline: Deadline,
): Promise<LoadResult> {
  if (options.replace) {
    return backend.update(async (transaction) => {
      const key = options.graph === undefined ? DEFAULT_KEY : `<${options.graph}>`;
      const { deletedCount } = await clear(transaction, { key }, deadline);
      return { ...(await loadInto(transaction, input, options, deadline)), deletedCount };
    }, deadline);
  }
  let countBefore = 0;
  const report = await loadInto(backend, input, options, deadline, () => (countBefore = backend.statistics.quadCount));
  // A node learns what the others have added only as the load is committed.
  return backend.partition.nodeCount > 1
    ? { ...report, addedCount: backend.statistics.quadCount - countBefore }
    : report;
}

function pathOf(source: string, isAllowed: boolean): string {
  const failure = `cannot load <${printable(source.slice(0, 200))}>`;
  if (!isAllowed) {
    const hint = 'graph.update takes allowLoad: true. An endpoint never allows it: send it the data instead.';
    throw new FarlaneError('UNSUPPORTED', `${failure}: LOAD is not allowed here`, { hint });
  }
  if (!/^file:/i.test(source))
    throw new FarlaneError('UNSUPPORTED', `${failure}: nothing is fetched`, {
      hint: 'Download it, and give its file: IRI.',
    });
  try {
    return fileURLToPath(source);
  } catch (error) {
    throw inContext(failure, error, 'INVALID_ARGUMENT');
  }
}

export async function runLoad(
  transaction: Transaction,
  { source, graphIri, isSilent }: GraphOperation & { type: 'load' },
  isAllowed: boolean,
  deadline: Deadline,
): Promise<UpdateResult> {
  try {
    const { addedCount } = await loadInto(transaction, pathOf(source, isAllowed), { graph: graphIri }, deadline);
    return { addedCount, deletedCount: 0 };
  } catch (error) {
    if (isSilent && !deadline.expired) return NO_CHANGE;
    throw error;
  }
}
