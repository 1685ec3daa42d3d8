// What `pull` and `fetch` have in common.
import { Option, type Command } from 'commander';
import { hasCode } from '../../core/index.js';
import type { Receipt } from '../../store/index.js';
import { chooseAddress } from '../facing-address.js';
import type { Failure } from '../failure.js';
import { addMetricsOptions, startMetrics, type MetricsFlags } from '../metrics.js';
import { addClusterOptions, addEngineOptions, advertiseOption } from '../options.js';
import { printJson, printNote, printResult } from '../output.js';
import { Progress } from '../progress.js';
import { stopSignal } from '../server.js';
import { formatDuration, formatQuantity, formatSize } from '../units.js';
import { addFromOption, requireSource, StoreNode, type SourceFlags, type Work } from './node.js';
import { minStepOption, stepOption, titleOf, waitingText, type StepFlags } from './steps.js';

export interface TakingFlags extends SourceFlags, MetricsFlags, StepFlags {
  readonly allowOlder?: boolean;
  readonly countAs?: string;
  readonly only?: string[];
  readonly seed?: boolean;
  readonly share: boolean;
  readonly wait?: boolean;
}

interface Taking {
  /** What a signal does to it. */
  readonly interruption: Failure;
  /** `what` begins the line of the result. */
  take(work: Work): Promise<{ receipt: Receipt; what: string }>;
}

export function addTakingOptions(command: Command): Command {
  addFromOption(command)
    .addOption(stepOption('take the version that has this step, even if that goes back'))
    .addOption(minStepOption().implies({ wait: true }))
    .option('--wait', 'wait until the name, or the step, is published')
    .option('--allow-older', 'take the latest on offer even if a newer version is known')
    .option('--count-as <worker>', 'the name under which it counts as a replica, so that a second run counts once')
    .addOption(new Option('--seed', 'go on serving it until stopped').conflicts('share'))
    .option('--no-share', 'serve nothing to others')
    .option(
      '--listen <address>',
      'HOST:PORT for other pullers (default: faces the source, with a secret or --no-secret)',
    )
    .addOption(advertiseOption());
  return addEngineOptions(addClusterOptions(addMetricsOptions(command))).option('--json', 'print the receipt as JSON');
}

function printReceipt(what: string, receipt: Receipt, seconds: number): void {
  const { movedBytes, reusedBytes, holders, badShardCount } = receipt;
  const sources = holders.length > 0 ? ` from ${formatQuantity(holders.length, 'holder')}` : '';
  const amounts = `${formatSize(movedBytes)} moved${sources}, ${formatSize(reusedBytes)} already here`;
  printResult(`${what} ${titleOf(receipt)} in ${formatDuration(seconds * 1e6)}: ${amounts}`);
  if (receipt.isUnchecked) printNote("warning: the bytes are unchecked: Mooncake's P2P Store has no hashes");
  if (badShardCount > 0) printNote(`warning: fetched ${formatQuantity(badShardCount, 'bad shard')} again`);
}

/** Joins the swarm, waits if it is asked to, takes the checkpoint, prints the receipt and serves the others. */
export async function runTaking(name: string, flags: TakingFlags, taking: Taking): Promise<void> {
  requireSource(flags);
  const { from, step, minStep } = flags;
  const { signal, stopped } = stopSignal(taking.interruption);
  using bar = new Progress();
  const status = flags.wait ? waitingText(flags) : 'looking for holders';
  bar.show(status);
  await using node = await StoreNode.start({ ...flags, listen: await chooseAddress(flags, signal) }, signal);
  const { store, engine } = node;
  bar.clear();
  using metrics = await startMetrics(engine, flags);
  bar.show(status);
  if (flags.wait) {
    await store.waitFor(name, { from, step, minStep, signal }).catch((error: unknown) => {
      // The name is there, in versions whose order is in doubt. Taking it says so, unless --allow-older settles it.
      // It would not check the lowest step, though.
      if (!hasCode(error, 'CHECKPOINT_NOT_FOUND') || minStep !== undefined) throw error;
    });
  }

  const startMs = performance.now();
  const { receipt, what } = await taking.take({ node, bar, signal });
  const seconds = (performance.now() - startMs) / 1000;
  bar.clear();
  if (flags.json) printJson({ ...receipt, seconds, address: engine.address, metricsUrl: metrics?.url });
  else printReceipt(what, receipt, seconds);

  if (flags.seed) {
    node.announce();
    await stopped;
  } else {
    await node.finishServing(bar, signal);
  }
}
