import type { Metric } from 'prom-client';

export const PROMETHEUS_CONTENT_TYPE = 'text/plain; version=0.0.4; charset=utf-8';

type Labels = Record<string, string>;
export type Sample = [labels: Labels, value: number];
/** A name that ends in `_total` is a counter, and any other a gauge. */
export type AddMetric = (name: string, help: string, samples: Sample[]) => void;

interface HistogramSeries {
  labels: Labels;
  /** Of the values up to each bound and above the one before, and lastly of those above all. */
  counts: ArrayLike<number>;
  sum: number;
}

export type AddHistogram = (name: string, help: string, bounds: readonly number[], series: HistogramSeries[]) => void;

export interface Scrape {
  add: AddMetric;
  addHistogram: AddHistogram;
  text: () => Promise<string>;
}

function histogramValues(name: string, bounds: readonly number[], { labels, counts, sum }: HistogramSeries): object[] {
  let total = 0;
  const buckets = [...bounds, '+Inf'].map((le, index) => ({
    metricName: `${name}_bucket`,
    labels: { ...labels, le },
    value: (total += counts[index]!),
  }));
  return [
    ...buckets,
    { metricName: `${name}_sum`, labels, value: sum },
    { metricName: `${name}_count`, labels, value: total },
  ];
}

/** Built anew for each scrape, so that what has gone leaves no series behind. */
export async function startScrape(prefix: string): Promise<Scrape> {
  const { Counter, Gauge, Registry } = await import('prom-client');
  const registry = new Registry();
  const histograms = new Map<string, object[]>();
  return {
    add(shortName, help, samples) {
      const name = `${prefix}_${shortName}`;
      const settings = { name, help, labelNames: Object.keys(samples[0]?.[0] ?? {}), registers: [registry] };
      // Several sources may each add their own series of one metric.
      let metric = registry.getSingleMetric(name) as InstanceType<typeof Gauge | typeof Counter> | undefined;
      if (!metric && samples.length === 0) return;
      metric ??= name.endsWith('_total') ? new Counter(settings) : new Gauge(settings);
      for (const [labels, value] of samples) metric.inc(labels, value);
    },
    // prom-client's own Histogram takes values only one by one, and these have been counted already.
    addHistogram(shortName, help, bounds, series) {
      const name = `${prefix}_${shortName}`;
      const values = series.flatMap((each) => histogramValues(name, bounds, each));
      if (histograms.has(name)) return void histograms.get(name)!.push(...values);
      histograms.set(name, values);
      registry.registerMetric({ name, get: () => ({ name, help, type: 'histogram', values }) } as unknown as Metric);
    },
    text: () => registry.metrics(),
  };
}
