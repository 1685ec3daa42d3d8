import { needsService, startMetadataServer } from '../../test/support/metadata-servers.js';
import { Crowd, type Traffic } from '../../test/store/catalogue-traffic.js';
import type { Report, Series } from '../report.js';
import type { Row } from '../row.js';
import { FLAT } from './flat-pages.js';

const NODE_COUNTS = [10, 100, 1000];
/** So long that no renewal is counted as part of coming in. */
const LONG_LEASE_MS = 600_000;
const SHORT_LEASE_MS = 3000;
const IDLE_PERIODS = 2;

function record(report: Report, label: string, method: string, traffic: Traffic): Series[] {
  return (['commands', 'bytes'] as const).map((what) => {
    const series = report.series({ label: `${what} ${label}`, unit: `${what} a node`, method });
    series.samples.push(traffic[what]);
    return series;
  });
}

async function measure(report: Report, nodeCount: number): Promise<Series[]> {
  await using redis = await startMetadataServer('redis');
  const withCrowd = async (leaseMs: number, count: (crowd: Crowd) => Promise<Traffic>): Promise<Traffic> => {
    await using crowd = new Crowd(redis, leaseMs);
    return await count(crowd);
  };
  const joining = await withCrowd(LONG_LEASE_MS, (crowd) => crowd.grow(nodeCount));
  const idling = await withCrowd(SHORT_LEASE_MS, (crowd) => crowd.grow(nodeCount).then(() => crowd.idle(IDLE_PERIODS)));
  return [
    ...record(report, `to come in, ${nodeCount} nodes`, 'take a name, find, then publish or replicate', joining),
    ...record(report, `for a lease period, ${nodeCount} nodes`, `over ${IDLE_PERIODS} periods`, idling),
  ];
}

async function run(report: Report): Promise<void> {
  const groups: Series[][] = [];
  for (const nodeCount of NODE_COUNTS) groups.push(await measure(report, nodeCount));
  for (const [index, series] of groups.at(-1)!.entries()) report.ratio(series, groups[0]![index]!, FLAT);
  report.note('the nodes run in one process and move no shards; Redis counts, once, with the commands inside scripts');
}

export const catalogue: Row = {
  name: 'catalogue',
  title: "the store's catalogue, from 10 to 1,000 nodes",
  whyNot: () => needsService('redis').skip,
  run,
};
