// Import it lazily: prom-client is slow to load.
import { Counter, Gauge, Registry } from 'prom-client';

export const PROMETHEUS_CONTENT_TYPE = Registry.PROMETHEUS_CONTENT_TYPE;

export type Sample = [labels: Record<string, string>, value: number];
export type AddMetric = (name: string, help: string, samples: Sample[]) => void;

/** Built anew for each scrape, so that what has gone leaves no series behind. A name that ends in `_total` is a counter. */
export function startScrape(prefix: string): { add: AddMetric; text: () => Promise<string> } {
  const registry = new Registry();
  const add: AddMetric = (name, help, samples) => {
    const labelNames = Object.keys(samples[0]?.[0] ?? {});
    const settings = { name: `${prefix}_${name}`, help, labelNames, registers: [registry] };
    const metric = name.endsWith('_total') ? new Counter(settings) : new Gauge(settings);
    // With no labels to go by, prom-client starts a metric with a sample of 0.
    if (samples.length === 0) metric.remove({});
    for (const [labels, value] of samples) metric.inc(labels, value);
  };
  return { add, text: () => registry.metrics() };
}
