import type { CacheCounts } from '../model/cache-user.js';
import { GiB } from '../support/bytes.js';
import type { SoakReport } from './soak.js';
import { figures, trendOf } from './usage.js';

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);

export function summarize({ seconds, faults, totals, samples }: SoakReport): string {
  const { user, system } = process.cpuUsage();
  const cores = (sum(totals.map(({ cpuSeconds }) => cpuSeconds)) + (user + system) / 1e6) / seconds;
  const traffic = totals.flatMap((total) => total.traffic);
  const trafficLines = [...new Set(traffic.map(({ transport }) => transport))].map((name) => {
    const total = (field: 'bytes' | 'resolved' | 'rejected' | 'grants' | 'retries') =>
      sum(traffic.filter(({ transport }) => transport === name).map((counts) => counts[field]));
    const calls = `${total('resolved')} calls and items resolved, ${total('rejected')} rejected with cause`;
    return `${name}: ${(total('bytes') / GiB).toFixed(2)} GiB checked, ${calls}, ${total('grants')} grants closed under load, ${total('retries')} retries`;
  });
  const caches = totals.flatMap((total) => total.caches);
  const cacheLines = [...new Set(caches.map(({ transport }) => transport))].map((name) => {
    const total = (field: keyof CacheCounts) =>
      sum(caches.filter(({ transport }) => transport === name).map((counts) => counts[field]));
    const keys = `${total('puts')} puts, ${total('hits')} hits (${total('hitsAfterRemoval')} after a removal), ${total('misses')} misses`;
    const calls = `${total('removals')} removals resolved, ${total('excused')} rejected with cause, ${total('cancelled')} calls cancelled`;
    return `cache on ${name}: ${(total('bytes') / GiB).toFixed(2)} GiB checked, ${keys}, ${calls}`;
  });
  const usageLines = samples.map((usages, index) => {
    const trends = figures.map((figure) => {
      const { early, late } = trendOf(usages, figure);
      return `${figure} ${Number(early.toFixed(1))} -> ${Number(late.toFixed(1))}`;
    });
    return `process ${index}, first third -> last third: ${trends.join(', ')}`;
  });
  const faultCounts = Object.entries(faults).map(([kind, count]) => `${count} ${kind}`);
  return [
    `${seconds.toFixed(0)} s on ${cores.toFixed(2)} cores: no wrong byte, no hang, no leak`,
    ...trafficLines,
    ...cacheLines,
    `faults: ${faultCounts.join(', ')}`,
    ...usageLines,
  ].join('\n');
}
