import { startScrape } from '../../core/index.js';
import type { GraphStats, UpdateResult } from '../types.js';

const BOUNDS_SECONDS = [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30];

/** Of one kind of call. */
class Timings {
  readonly counts = new Float64Array(BOUNDS_SECONDS.length + 1);
  runningCount = 0;
  errorCount = 0;
  totalSeconds = 0;

  get endedCount(): number {
    return this.counts.reduce((total, count) => total + count);
  }

  async measure<Answer>(call: () => Promise<Answer>): Promise<Answer> {
    const startMs = performance.now();
    this.runningCount++;
    try {
      return await call();
    } catch (error) {
      this.errorCount++;
      throw error;
    } finally {
      const seconds = (performance.now() - startMs) / 1000;
      const bucket = BOUNDS_SECONDS.findIndex((bound) => seconds <= bound);
      this.counts[bucket < 0 ? BOUNDS_SECONDS.length : bucket]!++;
      this.totalSeconds += seconds;
      this.runningCount--;
    }
  }
}

/** What an endpoint has done. docs/monitoring.md lists the figures. */
export class EndpointMetrics {
  readonly queries = new Timings();
  readonly #updates = new Timings();
  readonly #failuresByStatus = new Map<number, number>();
  #addedCount = 0;
  #deletedCount = 0;

  async measureChange(change: () => Promise<UpdateResult>): Promise<UpdateResult> {
    const counts = await this.#updates.measure(change);
    this.#addedCount += counts.addedCount;
    this.#deletedCount += counts.deletedCount;
    return counts;
  }

  countFailure(status: number): void {
    this.#failuresByStatus.set(status, (this.#failuresByStatus.get(status) ?? 0) + 1);
  }

  async text(stats: GraphStats | undefined): Promise<string> {
    const { add, addHistogram, text } = await startScrape('farlane_sparql');
    const [queries, updates] = [this.queries, this.#updates];
    const figures: [name: string, help: string, value: number | undefined][] = [
      ['queries_total', 'Queries that have ended', queries.endedCount],
      ['errors_total', 'Queries that failed', queries.errorCount],
      ['running_queries', 'Queries that are running', queries.runningCount],
      ['query_seconds_total', 'Time in queries, without the sending of their results', queries.totalSeconds],
      ['updates_total', 'Updates and writes of graphs that have ended', updates.endedCount],
      ['update_errors_total', 'Those that failed', updates.errorCount],
      ['running_updates', 'Those that run, or wait for their turn', updates.runningCount],
      ['added_quads_total', 'Quads that they have added', this.#addedCount],
      ['deleted_quads_total', 'Quads that they have deleted', this.#deletedCount],
      ['quads', 'Quads in the whole graph', stats?.quadCount],
      ['data_bytes', "Memory that this node's part of the graph takes", stats?.byteLength],
    ];
    for (const [name, help, value] of figures) if (value !== undefined) add(name, help, [[{}, value]]);
    add(
      'failed_requests_total',
      'Requests that were refused or that failed',
      Array.from(this.#failuresByStatus, ([status, count]) => [{ status: String(status) }, count]),
    );
    for (const [kind, { counts, totalSeconds: sum }] of Object.entries({ query: queries, update: updates }))
      addHistogram(`${kind}_duration_seconds`, `The time of each ${kind}`, BOUNDS_SECONDS, [
        { labels: {}, counts, sum },
      ]);
    return text();
  }
}
