import { type Command, InvalidArgumentError, Option } from 'commander';
import type { Labels, Transport } from '../transfer/index.js';
import { wrongCall } from './failure.js';
import { parseSize } from './units.js';

/** In the engine's order of preference. */
export const TRANSPORTS: readonly Transport[] = ['shm', 'rdma', 'tcp'];

const ENVIRONMENT_HELP = `
Environment:
  FARLANE_SECRET     a secret that both sides must prove
  FARLANE_TRANSPORT  the default of --transport`;

/** Kubernetes kills a container 30 s after its SIGTERM. */
const HAND_OVER_SECONDS = 25;

export interface EngineFlags {
  readonly transport?: Transport;
  readonly device?: string[];
  /** False after --no-secret. */
  readonly secret?: boolean;
}

export interface ListenFlags {
  readonly listen?: string;
  readonly advertise?: string;
}

export interface ClusterFlags {
  readonly mooncake?: boolean;
  readonly metadata?: string;
}

export interface EngineSettings {
  readonly transports?: Transport[];
  readonly devices?: string[];
  readonly secret: string | false | undefined;
}

export const addDevices = (text: string, earlier: string[] = []): string[] => [...earlier, ...text.split(',')];

/** Adds the options that every command with an engine takes. `engineSettings` reads them. */
export function addEngineOptions(command: Command, transports = TRANSPORTS): Command {
  return command
    .addOption(new Option('--transport <name>', 'use only this transport').choices(transports))
    .option('--device <name[:port]>', 'use only this RDMA device; may be repeated', addDevices)
    .option('--no-secret', 'let in anyone who can connect, and not only this user on this host')
    .addHelpText('after', ENVIRONMENT_HELP);
}

export const listenOption = (byDefault = 'a free port on loopback'): Option =>
  new Option('--listen <address>', `HOST:PORT, or :PORT for all interfaces (default: ${byDefault})`);

export const advertiseOption = (): Option =>
  new Option('--advertise <address>', 'HOST or HOST:PORT that peers should dial, if not where it listens');

/** For an option that may be repeated. */
export const addToList = (value: string, earlier: string[] = []): string[] => [...earlier, value];

export interface AllowHostFlags {
  readonly allowHost?: string[];
}

export const allowHostOption = (): Option =>
  new Option('--allow-host <name>', 'answer HTTP requests for this host name too; may be repeated').argParser(
    addToList,
  );

export interface LabelFlags {
  readonly label?: Labels;
}

export const labelOption = (description: string): Option =>
  new Option('--label <key=value>', description).argParser((text: string, earlier: Labels = {}) => {
    const [, key, value] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
    if (key === undefined) throw new InvalidArgumentError('Give KEY=VALUE, such as role=decode.');
    if (Object.hasOwn(earlier, key)) throw new InvalidArgumentError('That key is given twice.');
    return { ...earlier, [key]: value! };
  });

export interface MemberFlags extends EngineFlags, ListenFlags, LabelFlags {
  readonly metadata?: string;
  readonly name?: string;
}

type MemberSettings = EngineSettings & ListenFlags & Pick<MemberFlags, 'metadata' | 'name'> & { labels?: Labels };

/** Adds the options that say how an engine appears in its cluster. `memberSettings` reads them. */
export const addMemberOptions = (command: Command): Command =>
  command
    .addOption(advertiseOption())
    .option('--name <name>', 'the name to take in the metadata service')
    .addOption(labelOption('a label for "farlane members" to show; may be repeated'));

export const handOverOption = (): Option =>
  new Option('--hand-over <seconds>', 'how long it may hand values on when stopped')
    .argParser(secondsOrNone)
    .default(HAND_OVER_SECONDS);

/** The variable is for a URL with a password, which a command line would show to every user of the host. */
export const metadataOption = (description: string): Option =>
  new Option('--metadata <url>', description).env('FARLANE_METADATA');

/** Adds the options that say how peers are found, and which kinds of them. They go to `Engine.start` as they are. */
export function addClusterOptions(command: Command): Command {
  const metadata = metadataOption(
    'a metadata service: farlane://, etcd://, redis:// or http://, or embedded to be one',
  );
  return command.option('--mooncake', "also speak Mooncake's protocol").addOption(metadata);
}

function transportOfEnvironment(): Transport | undefined {
  const name = process.env.FARLANE_TRANSPORT;
  const transport = TRANSPORTS.find((each) => each === name);
  if (name && !transport) throw wrongCall(`FARLANE_TRANSPORT is "${name}", and not one of ${TRANSPORTS.join(', ')}`);
  return transport;
}

export function engineSettings(flags: EngineFlags): EngineSettings {
  const { transport = transportOfEnvironment(), device, secret: wantsSecret } = flags;
  // The secret is not an option, because every user of a host can read a command line.
  const secret = process.env.FARLANE_SECRET || undefined;
  if (wantsSecret === false && secret !== undefined) {
    const message = '--no-secret was given, but FARLANE_SECRET is set';
    throw wrongCall(message, 'Leave out one of the two.');
  }
  return { transports: transport && [transport], devices: device, secret: wantsSecret === false ? false : secret };
}

export function memberSettings(flags: MemberFlags): MemberSettings {
  const { listen, advertise, name, metadata, label: labels } = flags;
  if (labels && metadata === undefined) throw wrongCall('--label is for a cluster, and needs --metadata');
  return { ...engineSettings(flags), listen, advertise, name, labels, metadata };
}

export function sizeValue(text: string): number {
  const bytes = parseSize(text);
  if (!bytes) throw new InvalidArgumentError('Give a size of at least one byte, such as 4096, 64k, 64KiB or 1.5GB.');
  return bytes;
}

export function sizeOrNothing(text: string): number {
  const bytes = parseSize(text);
  if (bytes === undefined) throw new InvalidArgumentError('Give a size such as 0, 4096, 64k or 1MiB.');
  return bytes;
}

export function countValue(limit: number): (text: string) => number {
  return (text) => {
    const count = /^\d+$/.test(text) ? Number(text) : 0;
    if (count < 1 || count > limit) throw new InvalidArgumentError(`Give a whole number from 1 to ${limit}.`);
    return count;
  };
}

export function secondsOrNone(text: string): number {
  if (/^(\d+\.?\d*|\.\d+)$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a number of seconds, 0 or more, such as 0.5 or 60.');
}

export function secondsValue(text: string): number {
  const seconds = Number(text);
  if (!Number.isFinite(seconds) || seconds <= 0) throw new InvalidArgumentError('Give a number above 0, such as 0.5.');
  return seconds;
}
