import { fileURLToPath } from 'node:url';
import { randomSecret, SecondProcess } from '#src/cli/load/second-process.js';
import { formatSize, MIB } from '#src/cli/units.js';
import type { IdleCost } from '../idle-main.js';
import { runProgram } from '../../test/support/programs.js';
import { median, type Report, type Series } from '../report.js';
import type { Row } from '../row.js';

const SCRIPT = fileURLToPath(new URL('../idle-main.js', import.meta.url));
const SIZE_BYTES = 16 * MIB;

/** "No CPU": a thousandth of a core, which is about what bare Node takes to wake up and measure itself. */
const CPU_TARGET = { atMost: 1 };
const MEMORY_TARGET = { atMost: 20 };

async function run(report: Report): Promise<void> {
  const secret = randomSecret();
  await using target = await SecondProcess.start({ engine: { secret }, sizeBytes: SIZE_BYTES, operations: ['write'] });

  function measure(label: string, method: string, words: string[]): Record<'cpu' | 'memory', Series> {
    const cpu = report.series({ label: `${label}, CPU`, unit: 'ms/s', method });
    const memory = report.series({ label: `${label}, memory`, unit: 'MB', method: 'resident, without regions' });
    report.everyRound(async () => {
      const { stdout } = await runProgram([process.execPath, SCRIPT, ...words], { FARLANE_SECRET: secret });
      const cost = JSON.parse(stdout) as IdleCost;
      cpu.samples.push(cost.cpuMsPerSecond);
      memory.samples.push(cost.residentBytes / 1e6);
    });
    return { cpu, memory };
  }

  const bare = measure('bare Node', 'waiting on a timer', []);
  const method = `connected, after moving ${formatSize(SIZE_BYTES)} each way`;
  const engines = ['shm', 'tcp'].map((transport) => measure(transport, method, [transport, target.address]));
  await report.runRounds();
  for (const engine of engines) {
    for (const [cost, limit] of [['cpu', CPU_TARGET] as const, ['memory', MEMORY_TARGET] as const]) {
      const { label, samples, unit } = engine[cost];
      report.judge(`${label} beyond bare Node`, median(samples) - median(bare[cost].samples), unit, limit);
    }
  }
}

export const idle: Row = { name: 'idle', title: 'an idle engine', run };
