import { Option, type Command } from 'commander';
import { addClusterOptions, addEngineOptions, secondsValue } from '../options.js';
import { printJson, printResult } from '../output.js';
import { Progress } from '../progress.js';
import { stopSignal } from '../server.js';
import { addFromOption, requireSource, StoreNode, type SourceFlags } from '../store/node.js';
import {
  minStepOption,
  printReplicas,
  replicasValue,
  stepOption,
  titleOf,
  waitingText,
  type StepFlags,
} from '../store/steps.js';
import { formatQuantity } from '../units.js';

interface WaitFlags extends SourceFlags, StepFlags {
  readonly replicas?: number;
  readonly timeout?: number;
}

export function define(command: Command): void {
  command
    .description('Wait until NAME is published, or until enough workers have taken it.')
    .argument('<name>', 'the name of a checkpoint')
    .addOption(stepOption('wait for the version that has this step'))
    .addOption(minStepOption())
    .addOption(
      new Option('--replicas <n>', 'wait until this many workers have taken it')
        .argParser(replicasValue)
        .conflicts('minStep'),
    )
    .option('--timeout <seconds>', 'fail after this long (default: no limit)', secondsValue);
  addEngineOptions(addClusterOptions(addFromOption(command)))
    .option('--json', 'print the checkpoint as JSON')
    .action(wait);
}

async function wait(name: string, flags: WaitFlags): Promise<void> {
  requireSource(flags);
  const { from, step, minStep, replicas: count, timeout } = flags;
  const { signal } = stopSignal({ message: 'stopped while waiting' });
  await using node = await StoreNode.start(flags, signal);
  using bar = new Progress();
  const options = { from, step, signal, timeoutMs: timeout && Math.ceil(timeout * 1000) };
  if (count === undefined) {
    bar.show(waitingText(flags));
    const checkpoint = await node.store.waitFor(name, { ...options, minStep });
    bar.clear();
    if (flags.json) printJson(checkpoint);
    else printResult(`${titleOf(checkpoint)} is published`);
  } else {
    bar.show(`waiting for ${formatQuantity(count, 'replica')}`);
    const counted = await node.store.waitForReplicas(name, { ...options, count });
    bar.clear();
    printReplicas(counted, flags);
  }
}
