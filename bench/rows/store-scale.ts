import { Engine } from 'farlane';
import { Store } from 'farlane/store';
import { KIB } from '#src/cli/units.js';
import type { Report, Series } from '../report.js';
import type { Row } from '../row.js';
import { NAME, SECRET, secondsOf } from '../store/commands.js';
import { assertSameFolder, lacksRoom, Scratch } from '../store/folders.js';
import { FLAT } from './flat-pages.js';

const SHARD_BYTES = KIB;
const METHOD = 'a folder on tmpfs, between two engines of one process, over tcp';

async function publishAndPull(source: string, target: string): Promise<number[]> {
  await using publisher = await Engine.start({ transports: ['tcp'], secret: SECRET });
  await using puller = await Engine.start({ transports: ['tcp'], secret: SECRET });
  const [theirs, ours] = [await Store.open(publisher), await Store.open(puller)];
  const from = await puller.connect(publisher.address);
  const publishing = await secondsOf(() => theirs.publish(NAME, source, { shardBytes: SHARD_BYTES }));
  const pulling = await secondsOf(() => ours.pull(NAME, target, { from }));
  await assertSameFolder(source, target);
  return [publishing, pulling];
}

async function run(report: Report, item: 'file' | 'shard', mostCount: number): Promise<void> {
  using scratch = new Scratch();
  const groups: Series[][] = [];
  for (const count of [mostCount / 10, mostCount]) {
    const fileCount = item === 'file' ? count : 1;
    const source = scratch.randomFolder(`source${count}`, fileCount, (count / fileCount) * SHARD_BYTES);
    const group = ['publish', 'pull'].map((step) =>
      report.series({ label: `${step}, ${count} ${item}s`, unit: `µs a ${item}`, method: METHOD }),
    );
    const sample = (): Promise<number[]> => publishAndPull(source, scratch.emptyFolder('target'));
    // Or the smaller case would pay for compiling, and flatter the larger.
    if (count < mostCount) for (let pass = 0; pass < 3; pass++) await sample();
    report.everyRound(async () => {
      for (const [step, seconds] of (await sample()).entries()) group[step]!.samples.push((seconds / count) * 1e6);
    });
    groups.push(group);
  }
  await report.runRounds();
  for (const [step, few] of groups[0]!.entries()) report.ratio(groups[1]![step]!, few, FLAT);
}

export const storeScale: Row[] = [
  {
    name: 'store-files',
    title: 'from 1,000 to 10,000 files of 1 KiB',
    whyNot: lacksRoom,
    run: (report) => run(report, 'file', 10_000),
  },
  {
    name: 'store-shards',
    title: 'from 10,000 to 100,000 shards of 1 KiB',
    whyNot: lacksRoom,
    run: (report) => run(report, 'shard', 100_000),
  },
];
