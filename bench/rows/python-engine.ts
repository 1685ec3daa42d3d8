// One Python program drives Mooncake's `mooncake.engine` and our stand-in for it in turn.
import { join } from 'node:path';
import { formatSize, KIB } from '#src/cli/units.js';
import { IN_OWN_NETWORK } from '../../test/support/own-network.js';
import { Program } from '../../test/support/programs.js';
import { projectRoot } from '../../test/support/requirements.js';
import type { Report, Series } from '../report.js';
import type { Row } from '../row.js';

const SCRIPT = join(projectRoot, 'bench/references/mooncake_engine.py');
const STAND_IN = { PYTHONPATH: join(projectRoot, 'python/farlane/mooncake/path'), FARLANE_TRANSPORT: 'tcp' };
const BLOCKS = 128;
const mooncakeFolder = process.env.MOONCAKE_STORE || undefined;

async function run(report: Report, blockBytes: number, atLeast: number): Promise<void> {
  const programs: Program[] = [];
  async function add(label: string, method: string, env: NodeJS.ProcessEnv, ...flags: string[]): Promise<Series> {
    const load = ['--block-bytes', blockBytes, '--blocks', BLOCKS, '--seconds', report.settings.seconds].map(String);
    const program = new Program([process.env.PYTHON || 'python3', SCRIPT, ...load, ...flags], env);
    programs.push(program);
    await program.until(({ stdout }) => /^ready$/m.exec(stdout)?.[0]);
    let roundCount = 0;
    return report.measure({ label, unit: 'GB/s', method }, async () => {
      const round = roundCount++;
      program.sendLine('');
      return Number(await program.until(({ stdout }) => stdout.match(/(?<=^rate ).*(?=\n)/gm)?.[round])) / 1e9;
    });
  }

  try {
    const calls = `${BLOCKS} scattered blocks a call, one call at a time`;
    const own = await add('stand-in', `${calls}, between the programs' own memory`, STAND_IN);
    const managed = await add('stand-in, managed buffers', 'likewise, between managed buffers', STAND_IN, '--managed');
    const theirs = { PYTHONPATH: mooncakeFolder, MC_TCP_ENABLE_CONNECTION_POOL: '1' };
    const mooncake = mooncakeFolder && (await add('Mooncake', 'the same program, own memory, pool on', theirs));
    await report.warmUp();
    await report.runRounds();
    if (!mooncake) return report.note("not compared with Mooncake's module: set MOONCAKE_STORE");
    report.ratio(own, mooncake, { atLeast });
    report.ratio(managed, mooncake);
  } finally {
    for (const program of programs) await program.stop('SIGKILL');
  }
}

function row(name: string, blockBytes: number, atLeast: number): Row {
  return {
    name: `python-engine-${name}`,
    title: `batch_transfer_sync_write from Python over tcp, blocks of ${formatSize(blockBytes)}`,
    launcher: mooncakeFolder ? IN_OWN_NETWORK : undefined,
    run: (report) => run(report, blockBytes, atLeast),
  };
}

export const pythonEngineRows: readonly Row[] = [row('4k', 4 * KIB, 5), row('64k', 64 * KIB, 1.3)];
