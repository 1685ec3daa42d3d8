import { Option, type Command } from 'commander';
import { Cache, type HandOverProgress } from '../../cache/index.js';
import { hasCode, parseAddress } from '../../core/index.js';
import { parseMetadataUrl } from '../../metadata/index.js';
import { Engine } from '../../transfer/index.js';
import { cacheOption, DEFAULT_ADDRESS, type CacheFlags } from '../cache/client.js';
import { lendingAddress } from '../facing-address.js';
import { withHint, wrongCall } from '../failure.js';
import { addMetricsOptions, startMetrics, type MetricsFlags } from '../metrics.js';
import {
  addEngineOptions,
  addMemberOptions,
  handOverOption,
  listenOption,
  memberSettings,
  metadataOption,
  sizeOrNothing,
  type MemberFlags,
} from '../options.js';
import { printBesideJson, printJson, printNote } from '../output.js';
import { Progress } from '../progress.js';
import { adviseOnReach, optimizeSooner, stopSignal } from '../server.js';
import { formatQuantity, formatSize, GIB } from '../units.js';

interface ServeFlags extends CacheFlags, MemberFlags, MetricsFlags {
  readonly lend: number;
  readonly handOver: number;
}

export function defineServe(command: Command): void {
  const metadata = 'the metadata service to join: farlane://, etcd:// or redis:// (default: be one)';
  command
    .description('Lend memory to a cache until stopped, and then hand the values to the other holders.')
    .addOption(
      new Option('--lend <size>', 'the memory for values; with 0 it is only the metadata service')
        .argParser(sizeOrNothing)
        .default(GIB, '1GiB'),
    )
    .addOption(cacheOption())
    .addOption(listenOption(`${DEFAULT_ADDRESS}, or a free port if it joins`))
    .addOption(metadataOption(metadata))
    .addOption(handOverOption());
  addEngineOptions(addMetricsOptions(addMemberOptions(command)))
    .option('--json', 'print the address as JSON')
    .action(serve);
}

async function serve(flags: ServeFlags): Promise<void> {
  const { signal, stopped } = stopSignal({ message: 'stopped before it was ready' });
  const { name, lend: lendBytes, metadata = 'embedded' } = flags;
  const { isHead } = parseMetadataUrl(metadata);
  if (lendBytes === 0 && !isHead) {
    const message = 'with --lend 0 and a metadata service elsewhere, there is nothing to serve';
    const hint = 'Lend some memory, or leave out --metadata and FARLANE_METADATA to be the service.';
    throw wrongCall(message, hint);
  }
  const member = memberSettings({ ...flags, metadata });
  const settings = { ...member, listen: isHead ? (flags.listen ?? DEFAULT_ADDRESS) : await lendingAddress(member) };
  await using engine = await Engine.start({ ...settings, signal }).catch((error: unknown) => {
    if (flags.listen !== undefined || !hasCode(error, 'ADDRESS_IN_USE')) throw error;
    const hint = `To join a cache that runs there, add --metadata farlane://${DEFAULT_ADDRESS}. Or give another --listen.`;
    throw withHint(error, hint);
  });
  // Before the cache, so that a port that is taken is found before any value has come here.
  using metrics = await startMetrics(engine, flags);
  const cache = lendBytes > 0 ? await Cache.open(engine, { name: flags.cache, lendBytes, signal }) : undefined;

  const { address, transports } = engine;
  const url = isHead ? metadata.replace(/^[^?]*/, () => `farlane://${address}`) : engine.metadata!.url;
  if (flags.json) {
    printJson({ address, name, cache: cache?.name, metadata: url, lendBytes, transports, metricsUrl: metrics?.url });
  }
  printBesideJson(`metadata ${url}`, flags);
  printBesideJson(`listening on ${address}`, flags);
  if (cache) {
    printNote(
      `Lending ${formatSize(lendBytes)} to the cache ${JSON.stringify(cache.name)}, over ${transports.join(', ')}.`,
    );
  }
  if (isHead) printNote(`It is the metadata service${cache ? ' too' : ''}. Holders join with --metadata ${url}`);
  adviseOnReach(address, settings, isHead ? parseAddress('the address', address).port : 0);
  optimizeSooner();
  await stopped;
  // The engine closes only afterwards, since its metadata service must outlast the hand-over.
  if (cache) await handOver(cache, flags);
}

const amountOf = (keys: number, bytes: number): string => `${formatQuantity(keys, 'value')} (${formatSize(bytes)})`;

async function handOver(cache: Cache, { handOver: seconds, json }: ServeFlags): Promise<void> {
  const { signal } = stopSignal({ message: 'stopped again' });
  if (seconds > 0) printNote(`Handing the values on, for at most ${seconds} s. Another signal cuts that short.`);
  using progress = new Progress();
  let done: HandOverProgress = { keys: 0, bytes: 0, totalKeys: 0, totalBytes: 0 };
  let cause = '';
  const timeoutMs = Math.round(seconds * 1000);
  const untilMs = performance.now() + timeoutMs;
  const onProgress = (now: HandOverProgress): void => {
    done = now;
    if (signal.aborted) cause = 'a second signal came';
    // A timer may fire up to a millisecond early.
    else if (performance.now() + 1 >= untilMs) cause = `the ${seconds} s of --hand-over were up`;
    else cause = 'no other holder could take them';
    progress.show(`${formatSize(now.bytes)} of ${formatSize(now.totalBytes)}`, now.keys / (now.totalKeys || 1));
  };
  await cache.close({ signal, timeoutMs, onProgress });
  progress.clear();
  const droppedKeys = Math.max(0, done.totalKeys - done.keys);
  const droppedBytes = Math.max(0, done.totalBytes - done.bytes);
  if (json) printJson({ handedOnKeys: done.keys, handedOnBytes: done.bytes, droppedKeys, droppedBytes });
  const rest = droppedKeys > 0 ? `dropped ${amountOf(droppedKeys, droppedBytes)}: ${cause}` : 'dropped none';
  printBesideJson(`handed on ${amountOf(done.keys, done.bytes)}, and ${rest}`, { json });
}
