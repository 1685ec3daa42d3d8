// What `npm run bench` runs: Farlane and its references, in turn, and how they compare with the targets.
import { writeFileSync } from 'node:fs';
import { availableParallelism, cpus, release } from 'node:os';
import { Command } from 'commander';
import { EXIT_FAILURE, EXIT_WRONG_CALL } from '#src/cli/failure.js';
import { countValue, secondsValue } from '#src/cli/options.js';
import { printJson, printResult, takeOverOutput } from '#src/cli/output.js';
import { Progress } from '#src/cli/progress.js';
import { LargeMemory } from './large-memory.js';
import { printRow, printVerdicts } from './print.js';
import type { RowResult, Settings } from './row.js';
import { rows } from './rows/index.js';
import { runRow } from './run-row.js';

takeOverOutput();
const program = new Command('npm run bench --')
  .argument('[filter...]', 'run only the rows whose names contain one of these')
  .option('--rounds <count>', 'how often each figure is measured', countValue(1000), 3)
  .option('--seconds <seconds>', 'how long each measurement of Farlane lasts', secondsValue, 0.5)
  .option('--json', 'print the results as JSON')
  .option('--output <file>', 'also write that JSON to a file, after each row')
  .addHelpText('after', `\nRows:\n${rows.map((row) => `  ${row.name.padEnd(20)}${row.title}`).join('\n')}`)
  .addHelpText('after', "\nEnvironment:\n  MOONCAKE_BENCH  the path of Mooncake's transfer_engine_bench")
  .addHelpText('after', "  MOONCAKE_STORE  a folder with Mooncake's Python package and bin/mooncake_master")
  .addHelpText('after', '  PYTHON          the Python that it was built for, if not python3')
  .addHelpText('after', "  BRPC_BIN        a folder with brpc's perf_server and perf_client")
  .addHelpText('after', "  UCX_PERFTEST    the path of UCX's ucx_perftest")
  .exitOverride((error) => process.exit(error.exitCode === 0 ? 0 : EXIT_WRONG_CALL))
  .parse();

const filters = program.args;
const unmatched = filters.find((filter) => !rows.some((row) => row.name.includes(filter)));
if (unmatched) program.error(`error: no row has "${unmatched}" in its name; --help lists them`);
const chosen = rows.filter((row) => filters.length === 0 || filters.some((filter) => row.name.includes(filter)));

const { json, output, rounds, seconds } = program.opts<{
  json?: boolean;
  output?: string;
  rounds: number;
  seconds: number;
}>();
const settings: Settings = { rounds, seconds, mooncakePath: process.env.MOONCAKE_BENCH || undefined };
const host = `${availableParallelism()} x ${cpus()[0]?.model}, Linux ${release()}, Node ${process.versions.node}`;
const results: RowResult[] = [];
const run = { host, rounds, seconds, rows: results };

function save(): void {
  try {
    if (output) writeFileSync(output, `${JSON.stringify(run)}\n`);
  } catch (error) {
    program.error(`error: cannot write the results: ${(error as Error).message}`);
  }
}

// A wrong path shows now, and not after minutes of measuring.
save();
if (!json) printResult(`${host}. Medians of ${rounds} alternating rounds, with their range.`);

await using memory = new LargeMemory();
const progress = new Progress();
for (const row of chosen) {
  progress.show(row.title, results.length / chosen.length);
  const result = await runRow(row, settings, memory);
  if (result.failure) process.exitCode = EXIT_FAILURE;
  progress.clear();
  results.push(result);
  if (!json) printRow(result);
  save();
}
if (json) printJson(run);
else printVerdicts(results);
