import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import { setTimeout } from 'node:timers/promises';
import { formatAddress, isBarePort, isLoopback, parseAddress, type Address } from '../core/index.js';
import { parseMetadataUrl } from '../metadata/index.js';
import type { EngineOptions } from '../transfer/index.js';
import { engineSettings } from './options.js';
import type { SourceFlags } from './store/node.js';

const LOOPBACK = '127.0.0.1:0';
const ROUTE_RETRY_MS = 500;

function holderAddresses(holders: readonly string[]): Address[] {
  return holders.flatMap((holder) => {
    try {
      return parseAddress('--from', holder);
    } catch {
      // It is a name, or a mistake that connecting will report.
      return [];
    }
  });
}

/** Connecting a UDP socket sends nothing: it only has the kernel choose a route. */
async function localHostTowards({ host, port }: Address): Promise<string> {
  const family = isIP(host);
  const remote = family ? { address: host, family } : await (await import('node:dns/promises')).lookup(host);
  const socket = (await import('node:dgram')).createSocket(remote.family === 6 ? 'udp6' : 'udp4');
  try {
    socket.connect(port, remote.address);
    await once(socket, 'connect');
    return socket.address().address;
  } finally {
    socket.close();
  }
}

/**
 * Where to listen so that others who pull from the same source can reach us: a free port of the local address that faces
 * it. Undefined while no source can be resolved or routed to.
 */
async function facingAddress({ from = [], metadata }: SourceFlags): Promise<string | undefined> {
  const holders = holderAddresses(metadata === undefined ? from : from.filter((holder) => !isBarePort(holder)));
  const sources = holders.length > 0 || metadata === undefined ? holders : parseMetadataUrl(metadata).endpoints;
  let isRouted = sources.length === 0;
  for (const source of sources) {
    const isHere = source.host === '' || isLoopback(formatAddress(source));
    const host = isHere ? '127.0.0.1' : await localHostTowards(source).catch(() => undefined);
    if (host === undefined) continue;
    const address = formatAddress({ host, port: 0 });
    // A link-local address has a zone, which means nothing to another host.
    if (!isLoopback(address) && !host.includes('%')) return address;
    isRouted = true;
  }
  return isRouted ? LOOPBACK : undefined;
}

/** Whether a program of this host listens on that port of all interfaces. */
async function isOpenToOtherHosts({ port }: Address): Promise<boolean> {
  const listening = new RegExp(`: 0+:0*${port.toString(16)} 0+:0000 0A `, 'i');
  const tables = ['tcp', 'tcp6'].map((table) => readFile(`/proc/net/${table}`, 'latin1').catch(() => ''));
  return (await Promise.all(tables)).some((table) => listening.test(table));
}

/** Where an engine listens that may lend to a cache. With a secret, the other hosts of its cluster can reach it there. */
export async function lendingAddress({ listen, secret, metadata }: EngineOptions): Promise<string | undefined> {
  const url = typeof metadata === 'object' ? metadata?.url : metadata;
  if (listen !== undefined || secret === undefined || typeof url !== 'string') return listen;
  const address = await facingAddress({ metadata: url });
  if (address !== LOOPBACK) return address;
  // A service that is named `localhost` on its own host may still have clients elsewhere. So we listen as it does.
  const areOpen = await Promise.all(parseMetadataUrl(url).endpoints.map(isOpenToOtherHosts));
  return areOpen.includes(true) ? ':0' : address;
}

/** Where a command listens that has a source and serves others. */
export async function chooseAddress(
  flags: SourceFlags & { share: boolean; wait?: boolean },
  signal: AbortSignal,
): Promise<string | undefined> {
  // Unless the user has said who may get in, it stays on loopback.
  const servesOtherHosts = flags.mooncake || (flags.share && engineSettings(flags).secret !== undefined);
  if (flags.listen !== undefined || !servesOtherHosts) return flags.listen;
  for (;;) {
    const address = await facingAddress(flags);
    // Without --wait, connecting says what is wrong with the source.
    if (address !== undefined || !flags.wait) return address;
    await setTimeout(ROUTE_RETRY_MS);
    signal.throwIfAborted();
  }
}
