// The flags that make a graph command one node of a cluster.
import { InvalidArgumentError, Option, type Command } from 'commander';
import type { GraphOptions } from '../../graph/index.js';
import type { Engine } from '../../transfer/index.js';
import { wrongCall } from '../failure.js';
import {
  addEngineOptions,
  advertiseOption,
  engineSettings,
  metadataOption,
  secondsValue,
  type EngineFlags,
} from '../options.js';
import { printNote } from '../output.js';
import { isLocalOnly } from '../server.js';

export interface NodeFlags extends EngineFlags {
  readonly members?: string[] | number;
  readonly peerListen?: string;
  readonly advertise?: string;
  readonly metadata?: string;
  readonly name?: string;
  readonly cluster?: string;
  readonly joinTimeout: number;
}

const CLUSTER_FLAGS = [
  'peer-listen',
  'advertise',
  'metadata',
  'name',
  'cluster',
  'join-timeout',
  'transport',
  'device',
];

function membersValue(text: string, earlier: string[] | number = []): string[] | number {
  if (/^\d+$/.test(text)) return Number(text);
  const members = text.split(',').map((member) => member.trim());
  if (members.includes('') || typeof earlier === 'number') {
    throw new InvalidArgumentError('Give a count, or addresses or names with commas between.');
  }
  return [...earlier, ...members];
}

export function addNodeOptions(command: Command): Command {
  command
    .optionsGroup('In a cluster:')
    .option(
      '--members <list|count>',
      "all nodes' --peer-listen addresses or names, or how many will meet",
      membersValue,
    )
    .option('--peer-listen <address>', 'for the other nodes: HOST:PORT or :PORT (default: a free port on loopback)')
    .addOption(advertiseOption())
    .addOption(metadataOption('a metadata service in which to meet'))
    .option('--name <name>', 'the name that this node takes there')
    .option('--cluster <name>', 'keeps apart clusters that share the service (default: graph)')
    .option('--join-timeout <seconds>', 'how long to wait for the other nodes', secondsValue, 300);
  return addEngineOptions(command, ['rdma', 'tcp']);
}

export function checkNodeFlags(flags: NodeFlags, command: Command): void {
  const isGiven = (flag: string): boolean =>
    command.getOptionValueSource(new Option(`--${flag}`).attributeName()) === 'cli';
  const stray = flags.members === undefined && CLUSTER_FLAGS.find(isGiven);
  if (flags.members === undefined && flags.secret === false)
    throw wrongCall('--no-secret is for a cluster, and needs --members');
  if (stray) throw wrongCall(`--${stray} is for a cluster, and needs --members`);
  if (typeof flags.members === 'number' && (flags.metadata === undefined || flags.name === undefined)) {
    throw wrongCall(
      'a count of members needs --metadata, and a --name for each node',
      'Or list their addresses: --members a:7000,b:7000',
    );
  }
  if (Array.isArray(flags.members) && flags.peerListen === undefined && flags.metadata === undefined) {
    throw wrongCall(
      'a list of members needs --peer-listen, or the other nodes cannot reach this one',
      "Give the port that this node has in the list, as in --peer-listen :7000. --listen is only for the endpoint's HTTP.",
    );
  }
}

/** Without --members there is none. */
export async function startEngine(flags: NodeFlags, signal?: AbortSignal): Promise<Engine | undefined> {
  if (flags.members === undefined) return undefined;
  const { Engine } = await import('../../transfer/index.js');
  const { peerListen: listen, advertise, name, metadata } = flags;
  const settings = engineSettings(flags);
  const engine = await Engine.start({ ...settings, listen, advertise, name, metadata, signal });
  printNote(`waiting for the other nodes at ${engine.address}`);
  if (settings.secret === false && !isLocalOnly(engine.address, { listen, advertise })) {
    printNote(
      'Anyone who can reach that port can read the data. Set FARLANE_SECRET on all nodes, in place of --no-secret, to keep others out.',
    );
  }
  return engine;
}

export function joining(engine: Engine | undefined, { members, cluster: name, joinTimeout }: NodeFlags): GraphOptions {
  return engine ? { cluster: { engine, members: members!, name }, timeoutMs: joinTimeout * 1000 } : {};
}
