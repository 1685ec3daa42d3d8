import { invalid, optional, OptionNames, parseAddress, text, wholeNumber, type Address } from '../../core/index.js';

const MiB = 2 ** 20;

export interface MooncakeOptions {
  /** The port for Mooncake's TCP transfers. By default it follows from the port that the engine listens on. */
  dataPort?: number;
  /** The path of a NIC priority matrix in Mooncake's JSON format. By default `MC_CUSTOM_TOPO_JSON`. */
  priorityMatrix?: string;
}

/** @internal */
export interface MooncakeSettings extends MooncakeOptions {
  portRange: { first: number; last: number; isGiven: boolean };
  /** For a segment name without one. */
  defaultPort: number;
  listensOnNamedPort: boolean;
  advertise: Address | undefined;
  maxCallBytes: number;
  clusterId: string | undefined;
  redis: { username?: string; password?: string; database?: number };
  forcesTcp: boolean;
  forcesRdma: boolean;
  forcesFirstFraming: boolean;
}

const optionNames = OptionNames.of<MooncakeOptions>()(['dataPort', 'priorityMatrix']);

export type Environment = Readonly<Record<string, string | undefined>>;

/** @internal Deployment files often set a variable to nothing in order to unset it. */
export function textIn(environment: Environment, name: string): string | undefined {
  return environment[name]?.trim() || undefined;
}

/** @internal */
export function numberIn(environment: Environment, name: string, minimum: number, maximum: number): number | undefined {
  const value = textIn(environment, name);
  return value === undefined
    ? undefined
    : wholeNumber(name, /^\d+$/.test(value) ? Number(value) : value, minimum, maximum);
}

function readPortRange(environment: Environment): MooncakeSettings['portRange'] {
  // Mooncake also takes the names with two letters swapped.
  const end = (which: string): number | undefined =>
    numberIn(environment, `MC_${which}_RPC_PORT`, 1024, 65535) ??
    numberIn(environment, `MC_${which}_PRC_PORT`, 1024, 65535);
  const [givenFirst, givenLast] = [end('MIN'), end('MAX')];
  const [first, last] = [givenFirst ?? 15_000, givenLast ?? 17_000];
  if (first > last) throw invalid('MC_MIN_RPC_PORT', `at most MC_MAX_RPC_PORT, which is ${last}`, first);
  return { first, last, isGiven: (givenFirst ?? givenLast) !== undefined };
}

function readHost(name: string, host: string | undefined): Address | undefined {
  return host ? parseAddress(name, /:.*:/.test(host) && !host.startsWith('[') ? `[${host}]` : host, 0) : undefined;
}

/** @internal The settings of RDMA are read apart, since they take a file. */
export function readMooncake(value: unknown, environment: Environment): MooncakeSettings | undefined {
  if (value === undefined || value === false) return undefined;
  if (value !== true && typeof value !== 'object') throw invalid('mooncake', 'true, false or an object', value);
  const options = value === true ? {} : (value as MooncakeOptions);
  optionNames.check(options, 'mooncake');
  return {
    dataPort: optional(options.dataPort, (port) => wholeNumber('mooncake.dataPort', port, 0, 65535)),
    priorityMatrix: optional(options.priorityMatrix, (path) => text('mooncake.priorityMatrix', path, 4096)),
    portRange: readPortRange(environment),
    defaultPort: numberIn(environment, 'MC_HANDSHAKE_PORT', 1, 65535) ?? 12_001,
    listensOnNamedPort: environment.MC_LEGACY_RPC_PORT_BINDING !== undefined,
    advertise: readHost('MC_TCP_BIND_ADDRESS', environment.MC_TCP_BIND_ADDRESS),
    maxCallBytes: numberIn(environment, 'MC_HANDSHAKE_MAX_LENGTH', MiB, 128 * MiB) ?? MiB,
    clusterId: environment.MC_METADATA_CLUSTER_ID || undefined,
    redis: {
      username: environment.MC_REDIS_USERNAME || undefined,
      password: environment.MC_REDIS_PASSWORD || undefined,
      database: numberIn(environment, 'MC_REDIS_DB_INDEX', 0, 255),
    },
    forcesTcp: environment.MC_FORCE_TCP !== undefined,
    forcesRdma: environment.MC_FORCE_TCP === undefined && environment.MC_FORCE_HCA !== undefined,
    forcesFirstFraming: environment.MC_TCP_PROTO === '1',
  };
}
