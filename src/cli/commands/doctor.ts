import type { Command } from 'commander';
import { doctor, type DoctorReport } from '../../diagnose/index.js';
import { portName } from '../../rdma/index.js';
import { EXIT_FAILURE } from '../failure.js';
import { addDevices, engineSettings, type EngineFlags } from '../options.js';
import { printJson, printResult, printTable } from '../output.js';
import { Progress } from '../progress.js';
import { formatQuantity, formatThroughput } from '../units.js';

interface DoctorFlags extends Pick<EngineFlags, 'device'> {
  readonly sysfs?: string;
  readonly json?: boolean;
}

export function define(command: Command): void {
  command
    .description('Check the RDMA set-up of this host, then every path to a peer. Exits with 1 if it finds an error.')
    .argument('[peer]', 'the address of a "farlane serve"')
    .option('--sysfs <folder>', 'judge a copy of /sys, and nothing of this host')
    .option('--device <name[:port]>', 'check only this RDMA device; may be repeated', addDevices)
    .option('--json', 'print the report as JSON')
    .addHelpText('after', "\nEnvironment:\n  FARLANE_SECRET  the peer's secret")
    .action(run);
}

async function run(peer: string | undefined, flags: DoctorFlags): Promise<void> {
  const { devices, secret } = engineSettings(flags);
  using progress = new Progress();
  if (peer !== undefined) progress.show(`trying every path to ${peer}`);
  const report = await doctor({ peer, secret: secret || undefined, devices, sysfs: flags.sysfs });
  progress.clear();
  if (flags.json) printJson(report);
  else printReport(report, peer);
  if (report.findings.some(({ severity }) => severity === 'error')) process.exitCode = EXIT_FAILURE;
}

function printReport({ selected, findings, paths, ports, transports }: DoctorReport, peer: string | undefined): void {
  for (const port of ports) printPort(port, selected.find((each) => portName(each) === portName(port))?.gidIndex);
  if (paths.length > 0) printMatrix(paths);
  for (const { severity, cause, message, fix } of findings) {
    printResult(`${severity}: ${message}${cause ? ` [${cause}]` : ''}`);
    printResult(`  fix: ${fix}`);
  }
  if (findings.length > 0) printResult();
  if (selected.length > 0) {
    printResult(`Farlane would use ${selected.map((port) => `${portName(port)} (GID ${port.gidIndex})`).join(', ')}.`);
  }
  if (transports.length > 0) printResult(`${peer} is reached over ${transports.join(', ')}.`);
  const count = (severity: string): string =>
    formatQuantity(findings.filter((each) => each.severity === severity).length, severity);
  printResult(`${count('error')}, ${count('warning')}.`);
}

function printPort(port: DoctorReport['ports'][number], chosenIndex: number | undefined): void {
  const facts = [
    port.state ?? 'state unknown',
    port.linkType,
    port.gigabitsPerSecond !== null && `${port.gigabitsPerSecond} Gb/s`,
    port.mtuBytes !== null && `MTU ${port.mtuBytes}`,
    port.numaNode !== null && `NUMA node ${port.numaNode}`,
  ];
  printResult(`${portName(port)}  ${facts.filter(Boolean).join(', ')}`);
  printTable(
    port.gids.map(({ index, type, address, interfaceName }) => [
      `  ${index === chosenIndex ? '*' : ' '} GID ${index}`,
      port.linkType === 'RoCE' ? type : '',
      address,
      interfaceName ?? '',
      index === chosenIndex ? port.reason : '',
    ]),
  );
  if (chosenIndex === undefined) printResult(`    not used: ${port.reason}`);
  printResult();
}

function printMatrix(paths: DoctorReport['paths']): void {
  const locals = [...new Set(paths.map(({ local }) => local))];
  const remotes = [...new Set(paths.map(({ remote }) => remote))];
  const cell = (local: string, remote: string): string => {
    const path = paths.find((each) => each.local === local && each.remote === remote)!;
    return path.ok ? `ok, ${formatThroughput(path.bytesPerSecond!)}` : `fails at ${path.failedStep}`;
  };
  printTable([
    ['here \\ peer', ...remotes],
    ...locals.map((local) => [local, ...remotes.map((remote) => cell(local, remote))]),
  ]);
  printResult();
}
