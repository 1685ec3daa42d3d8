import { lookup } from 'node:dns/promises';
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { unescape } from 'node:querystring';
import {
  decodeText,
  FarlaneError,
  inContext,
  invalid,
  listOf,
  OptionNames,
  printable,
  readSmallFile,
  wholeNumber,
  type Address,
} from '../../core/index.js';
import { formatRpcAddress, isUnixAddress, parseRpcAddress, type RpcAddress } from '../address.js';
import { rpcLimits } from '../limits.js';
import type { Servers } from './options.js';

const MAX_WEIGHT = 1_000_000;
const MAX_FILE_BYTES = 16 * 2 ** 20;
const MAX_LINES = 10 * rpcLimits.servers;
/** A file is read again rather than watched, since watching misses network file systems and swapped links. */
const FILE_PERIOD_MS = 500;

const itemNames = OptionNames.of<Exclude<Servers[number], string>>()(['address', 'weight']);

export interface ServerEntry {
  address: RpcAddress;
  weight: number;
  /** The name that its certificate must bear, where the address was looked up. */
  hostName?: string;
}

/** Where a client's servers come from. */
export interface Naming {
  readonly title: string;
  /** Undefined for a list that never changes. */
  readonly periodMs?: number;
  read(): Promise<ServerEntry[]>;
}

function addressOf(value: unknown): RpcAddress {
  const address = parseRpcAddress('a server', value);
  if ('port' in address && address.port === 0) throw invalid('a server', 'an address with a port other than 0', value);
  return address;
}

/** An address, and then a tag. As in brpc, a tag that is a number is the weight. */
function parseEntry(line: string): ServerEntry {
  const entry = line.trim();
  // A path may hold spaces, so only a weight can follow it.
  const [address, tag = ''] = entry.split(isUnixAddress(entry) ? /\s(?=[-+.\d]+$)/ : /\s+/).map((part) => part.trim());
  if (/^\S+:\d+$/.test(tag) && /[.\]]/.test(tag))
    throw invalid('an entry', 'one address, and then at most a tag', line);
  return {
    address: addressOf(address),
    weight: /^[-+.\d]+$/.test(tag) ? wholeNumber('a weight', Number(tag), 1, MAX_WEIGHT) : 1,
  };
}

function readItem(item: unknown): ServerEntry {
  if (typeof item === 'string') return parseEntry(item);
  itemNames.check(item, 'a server');
  const { address, weight = 1 } = item as { address?: unknown; weight?: unknown };
  return { address: addressOf(address), weight: wholeNumber('a weight', weight, 1, MAX_WEIGHT) };
}

async function readFile(path: string): Promise<ServerEntry[]> {
  const bytes = await readSmallFile(path, MAX_FILE_BYTES).catch((error: unknown) => {
    throw inContext(printable(`cannot read ${path}`), error, 'INVALID_ARGUMENT');
  });
  const lines = bytes && decodeText(bytes, path).split(/\r\n?|\n/, MAX_LINES + 2);
  if (!lines || lines.length > MAX_LINES + 1) {
    throw new FarlaneError('LIMIT_EXCEEDED', `${printable(path)} is too long for a list of servers`);
  }
  return lines.flatMap((line, index) => {
    const content = line.replace(/#.*/, '').trim();
    try {
      return content === '' ? [] : [parseEntry(content)];
    } catch (error) {
      throw inContext(printable(`${path}, line ${index + 1}`), error);
    }
  });
}

async function lookUp({ host, port }: Address): Promise<ServerEntry[]> {
  const found = await lookup(host, { all: true }).catch((error: unknown) => {
    throw inContext(`cannot look up ${host}`, error, 'PEER_UNREACHABLE');
  });
  // A host with both kinds of address would get twice its share.
  const older = found.filter(({ family }) => family === 4);
  return (older.length > 0 ? older : found).map(({ address }) => ({
    address: { host: address, port },
    weight: 1,
    hostName: host,
  }));
}

function fixed(entries: ServerEntry[]): Naming {
  const title = entries
    .slice(0, 3)
    .map(({ address }) => formatRpcAddress(address))
    .join(', ');
  return { title: entries.length > 3 ? `${title} and others` : title, read: () => Promise.resolve(entries) };
}

export function namingOf(servers: Servers, refreshMs: number): Naming {
  if (typeof servers !== 'string') return fixed(listOf('the servers', servers, readItem));
  if (isUnixAddress(servers) && !servers.includes(',unix:')) return fixed([parseEntry(servers)]);
  const [, scheme = 'list', rest = ''] = /^(?:(?!unix:)(\w+):\/\/)?(.*)$/s.exec(servers.trim())!;
  const title = printable(servers);
  switch (scheme.toLowerCase()) {
    case 'list':
      return fixed(
        listOf(
          'the servers',
          rest.split(',').filter((item) => item.trim() !== ''),
          readItem,
        ),
      );
    case 'file': {
      // brpc takes the path as it stands, and `pathToFileURL` escapes it.
      const path = resolve(existsSync(rest) || !existsSync(unescape(rest)) ? rest : unescape(rest));
      return { title, periodMs: Math.min(refreshMs, FILE_PERIOD_MS), read: () => readFile(path) };
    }
    case 'dns':
    case 'http': {
      const address = addressOf(rest.replace(/\/$/, ''));
      if ('path' in address) throw invalid('the servers', 'a host and a port after dns://', servers);
      return { title, periodMs: refreshMs, read: () => lookUp(address) };
    }
    default:
      throw invalid('the servers', 'an address, or begin with unix:, list://, file:// or dns://', servers);
  }
}
