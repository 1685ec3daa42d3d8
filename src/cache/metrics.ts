import { LATENCY_BOUNDS_SECONDS, LatencyHistogram, type AddHistogram, type AddMetric } from '../core/index.js';
import type { Links } from './cluster/links.js';
import type { Holder } from './holder/holder.js';

export type Operation = 'get' | 'lookup' | 'put' | 'remove';

/** By scrape. The series of several objects with one name are added up, which would count their holders twice. */
const reportedNames = new WeakMap<AddMetric, Set<string>>();

/** What one `Cache` object has done. docs/monitoring.md lists the metrics. */
export class Figures {
  readonly hits = { get: 0, lookup: 0 };
  readonly misses = { get: 0, lookup: 0 };
  puts = 0;
  readonly latencies: Record<Operation, LatencyHistogram> = {
    get: new LatencyHistogram(),
    lookup: new LatencyHistogram(),
    put: new LatencyHistogram(),
    remove: new LatencyHistogram(),
  };

  report(add: AddMetric, addHistogram: AddHistogram, cache: string, links: Links, holder: Holder | undefined): void {
    const one = (name: string, help: string, value: number): void => add(`cache_${name}`, help, [[{ cache }, value]]);
    const byOperation = (name: string, help: string, counts: Record<string, number>): void =>
      add(
        `cache_${name}`,
        help,
        Object.entries(counts).map(([op, count]) => [{ cache, op }, count]),
      );
    byOperation('hits_total', 'Keys that calls of this process found', this.hits);
    byOperation('misses_total', 'Keys that calls of this process did not find', this.misses);
    one('puts_total', 'Values that calls of this process stored', this.puts);
    const listedCount = links.roster.placement.holders.length;
    const names = reportedNames.get(add) ?? new Set();
    if (!names.has(cache)) {
      one('holders', 'Listed holders', listedCount);
      one(
        'unreachable_holders',
        'Listed holders that are dead or stopped',
        listedCount - links.reachable.holders.length,
      );
    }
    reportedNames.set(add, names.add(cache));
    addHistogram(
      'cache_call_duration_seconds',
      'How long the calls of this process took',
      LATENCY_BOUNDS_SECONDS,
      Object.entries(this.latencies).map(([op, { counts, totalMs }]) => ({
        labels: { cache, op },
        counts,
        sum: totalMs / 1000,
      })),
    );
    if (!holder) return;
    const { keys, usedBytes, indexBytes, hits, misses, puts, evictions } = holder.figures();
    one('holder_lent_bytes', 'Memory that this holder lends', holder.self.lendBytes);
    one('holder_used_bytes', 'The sizes of its values', usedBytes);
    one('holder_index_bytes', 'Memory that its bookkeeping takes', indexBytes);
    one('holder_keys', 'Values that it has', keys);
    one('holder_hits_total', 'Keys that it was asked for and had', hits);
    one('holder_misses_total', 'Keys that it was asked for and did not have', misses);
    one('holder_puts_total', 'Values that writers stored here', puts);
    one('holder_evictions_total', 'Values that it dropped to make room', evictions);
  }
}
