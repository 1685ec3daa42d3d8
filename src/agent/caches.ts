import * as v from 'valibot';
import { BatchError, Cache } from '../cache/index.js';
import { whole, wholeNumberOr } from '../core/index.js';
import { describeError } from './frames.js';
import { operation, unchecked, type Call, type Operation, type Reply } from './operation.js';

const cacheOf = ({ session }: Call, id: number): Cache => session.resource(id, Cache, 'the cache');

async function settle(batch: Promise<unknown[]>): Promise<Reply> {
  try {
    return { results: await batch };
  } catch (error) {
    if (!(error instanceof BatchError)) throw error;
    const failures = error.failures.map(({ index, error: failure }) => ({ index, error: describeError(failure) }));
    return { results: error.results, failures };
  }
}

const ofCache = { cache: whole() };
const withKeys = { ...ofCache, keys: unchecked<string[]>() };

const moving = (method: 'putRanges' | 'getRanges'): Operation =>
  operation({ ...withKeys, counts: unchecked<number[] | undefined>() }, ({ cache, keys, counts }, call) => {
    const { regions, ranges } = call.session.memory.locate(call.binary);
    return settle(cacheOf(call, cache)[method](keys, regions, { ranges, counts, ...call.wait }));
  });

export const cacheOperations: Record<string, Operation> = {
  'cache.open': operation(
    { name: v.string(), lendBytes: unchecked<number | undefined>(), replicas: unchecked<number | undefined>() },
    async ({ name, lendBytes, replicas }, { session, wait }) => {
      const wantedBytes = wholeNumberOr(0, 'lendBytes', lendBytes);
      const { engine, lenders } = session;
      const lentBytes = (await lenders?.lend(name, wantedBytes)) ?? wantedBytes;
      const cache = await Cache.open(engine, { name, replicas, lendBytes: lenders ? 0 : wantedBytes, ...wait });
      return { cache: await session.keep(cache, wait.signal), lendBytes: lentBytes };
    },
  ),
  'cache.put': moving('putRanges'),
  'cache.get': moving('getRanges'),
  'cache.sizes': operation(withKeys, async ({ cache, keys }, call) => ({
    results: await cacheOf(call, cache).sizes(keys, call.wait),
  })),
  'cache.remove': operation(withKeys, async ({ cache, keys }, call) => ({
    results: await cacheOf(call, cache).remove(keys, call.wait),
  })),
  'cache.clear': operation(ofCache, async ({ cache }, call) => ({
    count: await cacheOf(call, cache).clear(call.wait),
  })),
  'cache.stats': operation(ofCache, async ({ cache }, call) => ({ ...(await cacheOf(call, cache).stats(call.wait)) })),
};
