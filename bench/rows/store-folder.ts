import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { GIB, MIB } from '#src/cli/units.js';
import { IN_OWN_NETWORK } from '../../test/support/own-network.js';
import { isInstalled, runProgram } from '../../test/support/programs.js';
import { needs } from '../../test/support/requirements.js';
import { startNginx, startRsync } from '../references/file-servers.js';
import { median, type Report, type Series } from '../report.js';
import type { Row } from '../row.js';
import { addressOf, bytesCrossing, farlane, NAME, secondsOf } from '../store/commands.js';
import { assertSameFolder, lacksRoom, Scratch } from '../store/folders.js';

const FILE_COUNT = 8;
const FILE_BYTES = 256 * MIB;
const FASTER = { atLeast: 1 };

async function runCopy(report: Report): Promise<void> {
  using scratch = new Scratch();
  const source = scratch.randomFolder('source', FILE_COUNT, FILE_BYTES);
  await using publisher = farlane(['publish', NAME, source]);
  const from = await addressOf(publisher);
  await using rsync = isInstalled('rsync') ? await startRsync(source, scratch.root) : undefined;
  await using nginx = ['nginx', 'curl'].every(isInstalled) ? await startNginx(source, scratch.root) : undefined;
  if (!rsync) report.note('rsync is not installed, so it was not measured');
  if (!nginx) report.note('nginx or curl is not on the PATH, so they were not measured');

  const measure = (label: string, method: string, copy: (target: string) => Promise<unknown>): Series =>
    report.measure({ label, unit: 'GB/s', method }, async () => {
      const target = scratch.emptyFolder('target');
      const seconds = await secondsOf(() => copy(target));
      await assertSameFolder(source, target);
      return (FILE_COUNT * FILE_BYTES) / seconds / 1e9;
    });
  const ours = measure('farlane pull', '8 files of 256 MiB; the whole command, with every shard hashed', (target) =>
    farlane(['pull', NAME, target, '--from', from]).succeeded(),
  );
  const copied =
    rsync && measure('rsync', 'from a daemon, --whole-file --inplace', (to) => runProgram(rsync.command(to)));
  const curlCount = Math.min(FILE_COUNT, availableParallelism());
  const curls = nginx && [
    measure('curl', 'from nginx with sendfile; nothing is hashed', (target) => runProgram(nginx.command(target))),
    measure('curl --parallel', 'the same, all files at once', (target) =>
      runProgram([...nginx.command(target), '--parallel', '--parallel-immediate']),
    ),
  ];
  const several =
    nginx &&
    measure(`${curlCount} curls`, 'the same, a process for each core', (target) =>
      Promise.all(Array.from({ length: curlCount }, (_, part) => runProgram(nginx.command(target, part, curlCount)))),
    );
  await report.warmUp();
  await report.runRounds();
  if (copied) report.ratio(ours, copied, FASTER);
  if (curls)
    report.ratio(ours, curls.toSorted((one, other) => median(other.samples) - median(one.samples))[0]!, FASTER);
  if (several) report.ratio(ours, several, FASTER);
}

async function runChange(report: Report): Promise<void> {
  using scratch = new Scratch();
  const source = scratch.randomFolder('source', 1, FILE_BYTES);
  const target = scratch.emptyFolder('target');
  const percentCrossing = async (): Promise<number> => {
    await using publisher = farlane(['publish', NAME, source]);
    const from = await addressOf(publisher);
    const crossedBytes = await bytesCrossing(() => farlane(['pull', NAME, target, '--from', from]).succeeded());
    await assertSameFolder(source, target);
    return (100 * crossedBytes) / FILE_BYTES;
  };
  const method = "of a 256 MiB file, by the kernel's count of all packets";
  report.series({ label: 'first pull', unit: '%', method }).samples.push(await percentCrossing());
  const again = report.measure({ label: 'after a change', unit: '%', method: 'the same, with 1% overwritten' }, () => {
    const bytes = readFileSync(join(source, '0'));
    const change = randomBytes(Math.ceil(FILE_BYTES / 100));
    bytes.set(change, Math.floor(Math.random() * (FILE_BYTES - change.length)));
    writeFileSync(join(source, '0'), bytes);
    return percentCrossing();
  });
  await report.runRounds();
  report.judge('the most that crossed after a change', Math.max(...again.samples), '%', { atMost: 3 });
}

export const storeFolder: Row = {
  name: 'store-folder',
  title: 'a 2 GiB folder on tmpfs, over tcp',
  whyNot: () => lacksRoom(5 * GIB),
  run: runCopy,
};

export const storeChange: Row = {
  name: 'store-change',
  title: 'a second pull, after 1% of the bytes changed in one place',
  whyNot: () => needs('iproute2').skip ?? lacksRoom(),
  launcher: IN_OWN_NETWORK,
  run: runChange,
};
