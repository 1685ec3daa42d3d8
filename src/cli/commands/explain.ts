import type { Command } from 'commander';
import { explain, type Explanation, type LikelyCause } from '../../diagnose/index.js';
import { CommandError, describeFailure, wrongCall } from '../failure.js';
import { cannotRead, isFileFault, openInput } from '../files.js';
import { printJson, printResult } from '../output.js';

const CAUSES_IN_FULL = 3;

export function define(command: Command): void {
  command
    .description('Rank the causes of the RDMA errors in the log of any program, with what to check and the fix.')
    .argument('[file]', 'a log, plain or gzipped (default, or "-": standard input)')
    .option('--json', 'print the causes as JSON')
    .action(run);
}

async function run(file: string | undefined, flags: { json?: boolean }): Promise<void> {
  if (file === undefined && process.stdin.isTTY) {
    const hint = 'Name a file, or pipe a log in: dmesg | farlane explain. To paste one, use "farlane explain -".';
    throw wrongCall('there is no log to read', hint);
  }
  const explanation = await explainFile(file ?? '-');
  if (flags.json) printJson(explanation);
  else printExplanation(explanation);
}

async function explainFile(path: string): Promise<Explanation> {
  try {
    return await explain(openInput(path));
  } catch (error) {
    const { code, hint } = describeFailure(error);
    throw new CommandError({
      message: cannotRead(path, error),
      code: isFileFault(error) ? 'INVALID_ARGUMENT' : undefined,
      hint: code === 'EISDIR' ? 'Name one log, or pipe several in with cat.' : hint,
    });
  }
}

function printExplanation({ causes, lineCount }: Explanation): void {
  if (causes.length === 0) {
    printResult(`No RDMA error found in ${lineCount.toLocaleString('en-US')} ${lineCount === 1 ? 'line' : 'lines'}.`);
    return;
  }
  const printed = new Set<string>();
  for (const [index, cause] of causes.slice(0, CAUSES_IN_FULL).entries()) {
    if (index > 0) printResult();
    printResult(`${index + 1}. ${cause.id}: ${cause.summary}`);
    printEvidence(cause, printed);
    printResult(`   Check: ${cause.check}`);
    printResult(`   Fix: ${cause.fix}`);
  }
  const others = causes.slice(CAUSES_IN_FULL).map(({ id }) => id);
  if (others.length === 0) return;
  printResult();
  printResult(`Less likely: ${others.join(', ')}. --json gives them in full.`);
}

function printEvidence({ evidence, details }: LikelyCause, printed: Set<string>): void {
  for (const [index, { lineNumber, count, meaning }] of details.entries()) {
    const text = evidence[index]!;
    const place = `Line ${lineNumber}${count > 1 ? ` (${count.toLocaleString('en-US')} times)` : ''}`;
    printResult(`   ${place}: ${meaning}`);
    if (!printed.has(text)) printResult(`     > ${text.replaceAll('\t', ' ')}`);
    printed.add(text);
  }
}
