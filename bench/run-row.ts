import { fileURLToPath } from 'node:url';
import { describeFailure } from '#src/cli/failure.js';
import type { LargeMemory } from './large-memory.js';
import { runProgram } from '../test/support/programs.js';
import { type Figures, Report } from './report.js';
import type { Row, RowResult, Settings } from './row.js';

const ROW_SCRIPT = fileURLToPath(new URL('./row-main.js', import.meta.url));

export async function runHere(row: Row, settings: Settings, memory: LargeMemory): Promise<Figures> {
  const report = new Report(settings);
  await row.run(report, memory);
  return report.figures();
}

/** In a new process a row inherits nobody's heap or compiled code. */
async function runApart(row: Row, settings: Settings): Promise<Figures> {
  const command = [...(row.launcher ?? []), process.execPath, ROW_SCRIPT, row.name, JSON.stringify(settings)];
  const { stdout } = await runProgram(command);
  // In the guest, warnings share the stream with the result.
  return JSON.parse(stdout.split('\n').findLast((line) => line.startsWith('{')) ?? '') as Figures;
}

/** A row that fails says so in its result, so that the others still run. */
export async function runRow(row: Row, asked: Settings, memory: LargeMemory): Promise<RowResult> {
  const empty = { name: row.name, title: row.title, series: [], comparisons: [], notes: [] };
  const skipped = row.whyNot?.();
  if (skipped) return { ...empty, skipped };
  const settings = { ...asked, seconds: Math.max(asked.seconds, row.leastSeconds ?? 0) };
  try {
    if (row.usesLargeMemory) return { ...empty, ...(await runHere(row, settings, memory)) };
    await memory.release();
    return { ...empty, ...(await runApart(row, settings)) };
  } catch (error) {
    await memory.release();
    return { ...empty, failure: describeFailure(error).message };
  }
}
