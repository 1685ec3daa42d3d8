import { startScrape } from '../../core/index.js';
import type { GraphStats } from '../types.js';

const BOUNDS_SECONDS = [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30];

/** What an endpoint has done. docs/monitoring.md lists the figures. */
export class EndpointMetrics {
  readonly #durationCounts = new Float64Array(BOUNDS_SECONDS.length + 1);
  readonly #failuresByStatus = new Map<number, number>();
  #runningCount = 0;
  #errorCount = 0;
  #totalSeconds = 0;

  async measure<Answer>(query: () => Promise<Answer>): Promise<Answer> {
    const startMs = performance.now();
    this.#runningCount++;
    try {
      return await query();
    } catch (error) {
      this.#errorCount++;
      throw error;
    } finally {
      const seconds = (performance.now() - startMs) / 1000;
      const bucket = BOUNDS_SECONDS.findIndex((bound) => seconds <= bound);
      this.#durationCounts[bucket < 0 ? BOUNDS_SECONDS.length : bucket]!++;
      this.#totalSeconds += seconds;
      this.#runningCount--;
    }
  }

  countFailure(status: number): void {
    this.#failuresByStatus.set(status, (this.#failuresByStatus.get(status) ?? 0) + 1);
  }

  async text(stats: GraphStats | undefined): Promise<string> {
    const { add, addHistogram, text } = await startScrape('farlane_sparql');
    const [counts, sum] = [this.#durationCounts, this.#totalSeconds];
    const figures: [name: string, help: string, value: number | undefined][] = [
      ['queries_total', 'Queries that have ended', counts.reduce((total, count) => total + count)],
      ['errors_total', 'Queries that failed', this.#errorCount],
      ['running_queries', 'Queries that are running', this.#runningCount],
      ['query_seconds_total', 'Time in queries, without the sending of their results', sum],
      ['quads', 'Quads in the whole graph', stats?.quadCount],
      ['data_bytes', "Memory that this node's part of the graph takes", stats?.byteLength],
    ];
    for (const [name, help, value] of figures) if (value !== undefined) add(name, help, [[{}, value]]);
    add(
      'failed_requests_total',
      'Requests that were refused or that failed',
      Array.from(this.#failuresByStatus, ([status, count]) => [{ status: String(status) }, count]),
    );
    addHistogram('query_duration_seconds', 'The time of each query', BOUNDS_SECONDS, [{ labels: {}, counts, sum }]);
    return text();
  }
}
