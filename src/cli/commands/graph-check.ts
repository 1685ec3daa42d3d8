import type { Command } from 'commander';
import { EXIT_FAILURE } from '../failure.js';
import { addSourceOptions, checkSource, openSource, type SourceFlags } from '../graph/store.js';
import { printJson, printResult } from '../output.js';
import { formatQuantity, formatSize } from '../units.js';

export function defineCheck(command: Command): void {
  command.description('Load files or open a stored graph, and check the indexes against the edges.');
  addSourceOptions(command).option('--json', 'print the result as JSON').action(check);
}

async function check(flags: SourceFlags): Promise<void> {
  checkSource(flags);
  await using graph = await openSource(flags);
  const problems = await graph.check();
  const { quadCount, termCount, byteLength } = graph.stats();
  if (problems.length > 0) process.exitCode = EXIT_FAILURE;
  if (flags.json) return printJson({ problems, quadCount, termCount, byteLength });
  for (const problem of problems) printResult(problem);
  const verdict = problems.length > 0 ? formatQuantity(problems.length, 'problem') : 'ok';
  const sizes = `${formatQuantity(quadCount, 'quad')} and ${formatQuantity(termCount, 'term')}`;
  printResult(`${verdict}: ${sizes} in ${formatSize(byteLength)}`);
}
