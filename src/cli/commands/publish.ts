import { createInterface } from 'node:readline';
import { Option, type Command } from 'commander';
import { storeLimits, TensorFile, type Checkpoint, type PublishOptions, type TensorData } from '../../store/index.js';
import { chooseAddress } from '../facing-address.js';
import { addMetricsOptions, startMetrics, type MetricsFlags } from '../metrics.js';
import { addClusterOptions, addEngineOptions, addToList, countValue } from '../options.js';
import { printJson, printNote, printResult } from '../output.js';
import { Progress } from '../progress.js';
import { stopSignal } from '../server.js';
import { CommandError, wrongCall } from '../failure.js';
import { addListenOptions, StoreNode, type SourceFlags, type Work } from '../store/node.js';
import { drawFileWork, drawOn } from '../store/progress-text.js';
import {
  checkSliceFlags,
  matchTensors,
  partOption,
  rulesFor,
  sliceOption,
  wholeOf,
  type SliceFlags,
} from '../store/slices.js';
import { parseStep, printReplicas, replicasValue, stepOption, titleOf } from '../store/steps.js';
import { formatQuantity, formatSize } from '../units.js';

interface PublishFlags extends SourceFlags, MetricsFlags, SliceFlags {
  readonly allowOutsideLinks?: boolean;
  readonly asNew?: boolean;
  readonly step?: number;
  readonly stdin?: boolean;
  readonly keepSteps?: number;
  readonly replicated?: string[];
  readonly skip?: string[];
  readonly untilReplicas?: number;
}

interface Source {
  readonly path: string;
  readonly step: number | undefined;
}

export function define(command: Command): void {
  command
    .description('Serve a file or a folder as the next version of NAME, until stopped. Leave it unchanged meanwhile.')
    .argument('<name>', 'the name that others pull')
    .argument('[path]', 'a file or a folder')
    .addOption(stepOption("label the version with the trainer's step"))
    .addOption(new Option('--stdin', 'publish a step for each line "STEP PATH" of standard input').conflicts('step'))
    .option(
      '--keep-steps <n>',
      'with --stdin, how many steps stay on offer (default: 8, or 2 with --slice)',
      countValue(storeLimits.keptSteps),
    )
    .option('--until-replicas <n>', 'end once this many workers have taken it', replicasValue)
    .addOption(partOption('publish part I of the N that make up the step, counted from 0'))
    .option('--from <peer>', 'where the parts meet, such as the address of part 0', addToList)
    .addOption(
      sliceOption(
        'the tensors that match are slices of larger ones: DIM, DIM:I/N or DIM:START:END/SIZE; may be repeated',
        'START:END/SIZE',
      ),
    )
    .option(
      '--replicated <pattern>',
      'tensors that all ranks have, which only part 0 publishes; may be repeated',
      addToList,
    )
    .option('--skip <pattern>', 'tensors to leave out; may be repeated', addToList)
    .option('--allow-outside-links', 'follow links that lead out of the folder, and serve what they lead to')
    .option('--as-new', 'make a new version even of a folder that has the weights of a pull');
  addEngineOptions(addClusterOptions(addMetricsOptions(addListenOptions(command))))
    .option('--json', 'print the checkpoint as JSON')
    .action(publish);
}

function checkFlags(path: string | undefined, flags: PublishFlags): void {
  const { stdin, step, part, keepSteps } = flags;
  if (path === undefined && !stdin) throw wrongCall('there is nothing to publish', 'Give a PATH, or --stdin.');
  if (path !== undefined && stdin) throw wrongCall('--stdin takes the place of PATH', 'Leave out one of the two.');
  if (keepSteps !== undefined && !stdin) throw wrongCall('--keep-steps needs --stdin, since a PATH is only one step');
  if (part && step === undefined && !stdin) throw wrongCall('--part needs --step, by which the parts find one another');
  const forParts = (['from', 'slice', 'replicated'] as const).find((flag) => flags[flag]);
  if (forParts && !part) throw wrongCall(`--${forParts} needs --part I/N`);
  checkSliceFlags(flags);
}

/** A line that is wrong ends the command, since the trainer's steps would otherwise go missing unnoticed. */
async function* sourcesOnInput(signal: AbortSignal): AsyncGenerator<Source> {
  try {
    for await (const line of createInterface({ input: process.stdin, crlfDelay: Infinity, signal })) {
      if (line.trim() === '') continue;
      const [, digits = '', path] = /^\s*(\S+)[ \t]+(\S.*)$/s.exec(line) ?? [];
      const step = parseStep(digits);
      if (step === undefined) throw wrongCall(`"${line.slice(0, 200)}" on standard input is not "STEP PATH"`);
      yield { step, path: path! };
    }
  } finally {
    // An open pipe would keep the process alive.
    process.stdin.destroy();
  }
}

/** Publishes the tensors of one rank's file from memory, which is freed when the store lets go of it. */
async function publishTensors(
  name: string,
  path: string,
  flags: PublishFlags,
  options: PublishOptions,
  work: Work,
): Promise<Checkpoint> {
  const { node, bar, signal } = work;
  await using file = await TensorFile.open(path);
  const all = [...file.entries.keys()];
  const skipped = matchTensors(all, flags.skip ?? [], path);
  const replicated = matchTensors(all, flags.replicated ?? [], path);
  const rules = rulesFor(all, flags, path);
  const names = all.filter((tensor) => !skipped.has(tensor) && !(replicated.has(tensor) && flags.part!.index > 0));
  const wholes = names.map((tensor) => {
    const rule = replicated.has(tensor) ? undefined : rules.get(tensor);
    return rule && wholeOf(tensor, file.entries.get(tensor)!.shape, rule);
  });
  const { tensors, region } = await file.load(node.engine, names, { signal, onProgress: drawFileWork(bar, 'reading') });
  const contents = names.map((tensor, index): [string, TensorData] => {
    const loaded = tensors.get(tensor)!;
    return [tensor, { dtype: loaded.dtype, shape: loaded.shape, data: loaded.view(), ...wholes[index] }];
  });
  const onRelease = (): void => void region?.close().catch((error: Error) => process.emitWarning(error));
  return await node.store.publish(name, new Map(contents), { ...options, onRelease });
}

async function publishOne(name: string, { path, step }: Source, flags: PublishFlags, work: Work): Promise<Checkpoint> {
  const { node, bar, signal } = work;
  const { allowOutsideLinks, asNew, part, from, keepSteps } = flags;
  const options = { allowOutsideLinks, asNew, step, part, from, keepSteps, signal, onProgress: drawOn(bar) };
  return (flags.slice ?? flags.replicated ?? flags.skip)
    ? publishTensors(name, path, flags, options, work)
    : node.store.publish(name, path, options);
}

function printPublished(checkpoint: Checkpoint, { part }: PublishFlags): void {
  const [title, size] = [titleOf(checkpoint), formatSize(checkpoint.byteLength)];
  if (part) printResult(`published part ${part.index}/${part.count} of ${title}: ${size}`);
  else printResult(`published ${title}: ${formatQuantity(checkpoint.fileCount, 'file')}, ${size}`);
}

async function awaitReplicas(
  { name, step }: Checkpoint,
  count: number,
  flags: PublishFlags,
  work: Work,
): Promise<void> {
  const { node, bar, signal } = work;
  const replicas = formatQuantity(count, 'replica');
  bar.show(`waiting for ${replicas}`);
  const counted = await node.store
    .waitForReplicas(name, { step, count, from: flags.from, signal })
    .catch((error: unknown) => {
      throw error === signal.reason ? new CommandError({ message: `stopped before it had ${replicas}` }) : error;
    });
  bar.clear();
  printReplicas(counted, flags);
}

async function publish(name: string, path: string | undefined, flags: PublishFlags): Promise<void> {
  checkFlags(path, flags);
  const { part, untilReplicas } = flags;
  const { signal, stopped } = stopSignal({ message: 'stopped before it was published' });
  const listen = flags.from ? await chooseAddress({ ...flags, share: true, wait: true }, signal) : flags.listen;
  await using node = await StoreNode.start({ ...flags, listen }, signal);
  using metrics = await startMetrics(node.engine, flags);
  using bar = new Progress();
  const work = { node, bar, signal };
  // The first step may be long in coming, and workers can wait for it here.
  if (flags.stdin) node.announce();

  for await (const source of path === undefined ? sourcesOnInput(signal) : [{ path, step: flags.step }]) {
    const startedAtMs = Date.now();
    const checkpoint = await publishOne(name, source, flags, work);
    bar.clear();
    if (flags.json) printJson({ ...checkpoint, part, address: node.engine.address, metricsUrl: metrics?.url });
    else printPublished(checkpoint, flags);
    if (source.step === undefined && checkpoint.publishedAtMs < startedAtMs)
      printNote('The content came from a pull, so it keeps the date of that version. --as-new makes it the latest.');
    if (!flags.stdin) node.announce();
    if (untilReplicas !== undefined) await awaitReplicas(checkpoint, untilReplicas, flags, work);
  }
  if (untilReplicas === undefined) await stopped;
  else await node.finishServing(bar, signal);
}
