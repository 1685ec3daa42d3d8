import { lookup } from 'node:dns/promises';
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { unescape } from 'node:querystring';
import {
  Deadline,
  decodeText,
  FarlaneError,
  inContext,
  invalid,
  listOf,
  messageOf,
  OptionNames,
  parseAddress,
  printable,
  readSmallFile,
  STALL_LIMIT_MS,
  text,
  wholeNumber,
  type Address,
} from '../../core/index.js';
import { formatRpcAddress, isUnixAddress, parseRpcAddress, type RpcAddress } from '../address.js';
import { rpcLimits } from '../limits.js';
import type { MemberServers, Servers } from './options.js';

const MAX_WEIGHT = 1_000_000;
const MAX_FILE_BYTES = 16 * 2 ** 20;
const MAX_LINES = 10 * rpcLimits.servers;
/** A file is read again rather than watched, since watching misses network file systems and swapped links. */
const FILE_PERIOD_MS = 500;

const itemNames = OptionNames.of<Exclude<Extract<Servers, readonly unknown[]>[number], string>>()([
  'address',
  'weight',
]);
const memberOptionNames = OptionNames.of<MemberServers>()(['engine', 'labels', 'addressLabel']);

export interface ServerEntry {
  address: RpcAddress;
  weight: number;
  /** The name that its certificate must bear, where the address was looked up. */
  hostName?: string;
}

/** Where a client's servers come from. */
export interface Naming {
  readonly title: string;
  /** Undefined for a list that does not change any more. */
  readonly periodMs?: number;
  /** An empty list is the truth, and not one that is being written. */
  readonly mayBeEmpty?: boolean;
  read(): Promise<ServerEntry[]>;
  close?(): void;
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

export function warnOfList(message: string, detail: string): void {
  process.emitWarning(`Farlane: ${message}`, { code: 'FARLANE_BAD_SERVER_LIST', detail });
}

type Member = { address: string; labels: Readonly<Record<string, string>> };

/** Each read after the first waits for a change. */
class MemberNaming implements Naming {
  readonly title: string;
  /** Undefined once the watch has ended. */
  periodMs: number | undefined = 0;
  readonly mayBeEmpty = true;
  readonly #addressLabel: string;
  readonly #stop = new AbortController();
  readonly #lists: AsyncIterator<readonly Member[]>;
  #next: Promise<IteratorResult<readonly Member[]>> | undefined;
  #hasList = false;
  #complaints = new Set<string>();

  constructor(servers: MemberServers) {
    memberOptionNames.check(servers, 'the servers');
    const { engine, labels = {}, addressLabel = 'rpc' } = servers;
    if (typeof engine?.watchMembers !== 'function') throw invalid('engine', 'an Engine', engine);
    this.#addressLabel = text('addressLabel', addressLabel, 4096);
    this.title = printable(`the cluster (labels ${JSON.stringify(labels)}, addresses in "${addressLabel}")`);
    this.#lists = engine.watchMembers({ labels, signal: this.#stop.signal })[Symbol.asyncIterator]();
  }

  async read(): Promise<ServerEntry[]> {
    using deadline = new Deadline('listing the members', this.#hasList ? {} : { timeoutMs: STALL_LIMIT_MS });
    const next = await deadline.race((this.#next ??= this.#lists.next())).catch((error: unknown) => {
      if (!deadline.expired) this.periodMs = undefined;
      throw error;
    });
    if (next.done) {
      this.periodMs = undefined;
      throw new FarlaneError('CLOSED', `${this.title} is no longer followed: the engine has closed`);
    }
    [this.#next, this.#hasList] = [undefined, true];
    const complaints = new Set<string>();
    const entries = next.value.flatMap((member) => {
      try {
        return this.#entryOf(member) ?? [];
      } catch (error) {
        complaints.add(
          printable(`the label ${this.#addressLabel} of the member ${member.address}: ${messageOf(error)}`),
        );
        return [];
      }
    });
    for (const each of complaints)
      if (!this.#complaints.has(each)) warnOfList(each, 'The client leaves that member out.');
    this.#complaints = complaints;
    return entries;
  }

  close(): void {
    this.#stop.abort();
  }

  #entryOf({ address: engineAddress, labels }: Member): ServerEntry | undefined {
    if (!Object.hasOwn(labels, this.#addressLabel)) return undefined;
    const entry = parseEntry(labels[this.#addressLabel]!);
    if ('host' in entry.address) entry.address.host ||= parseAddress('its address', engineAddress).host;
    return entry;
  }
}

export function namingOf(servers: Servers, refreshMs: number): Naming {
  if (typeof servers === 'object' && servers !== null && 'engine' in servers) return new MemberNaming(servers);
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
