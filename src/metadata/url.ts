import { FarlaneError, formatAddress, parseAddress, type Address } from '../core/index.js';

export type ServiceKind = 'etcd' | 'redis' | 'http' | 'embedded';

const defaultPorts = {
  etcd: 2379,
  etcds: 2379,
  redis: 6379,
  rediss: 6379,
  http: 80,
  https: 443,
  farlane: 7000,
} as const;
const parameterNames = ['prefix', 'leaseMs', 'ca', 'cert', 'key'] as const;

export interface MetadataUrl {
  kind: ServiceKind;
  isSecure: boolean;
  /** It is the word `embedded`: this engine is the service, and there are no endpoints. */
  isHead: boolean;
  endpoints: Address[];
  path: string;
  username: string | undefined;
  password: string | undefined;
  /** There is no colon before the `@`. */
  hasLoneWord: boolean;
  parameters: Partial<Record<(typeof parameterNames)[number], string>>;
  shown: string;
}

/** Any part of a malformed URL may be a piece of its password, so the message repeats none. */
function badUrl(problem: string): FarlaneError {
  return new FarlaneError('INVALID_ARGUMENT', `the metadata URL ${problem}`, {
    hint: 'Its forms are embedded, farlane://head:7000, etcd://host:2379,host:2379, redis://:password@host:6379/0 and http://host:8080/metadata.',
  });
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    throw badUrl('has a % that begins no escape; write it as %25');
  }
}

function readEndpoint(text: string, defaultPort: number): Address {
  let address: Address | undefined;
  try {
    address = parseAddress('the host', text, defaultPort);
  } catch {
    // That error shows the text.
  }
  if (!address?.host || address.port === 0) throw badUrl('lacks a host, or has a malformed host or port');
  return address;
}

function readUser(user: string): Pick<MetadataUrl, 'username' | 'password' | 'hasLoneWord'> {
  const colon = user.indexOf(':');
  const [username, password] = (colon < 0 ? [user] : [user.slice(0, colon), user.slice(colon + 1)]).map(decode);
  return { username: username || undefined, password: password || undefined, hasLoneWord: colon < 0 };
}

function readParameters(query: string): MetadataUrl['parameters'] {
  const parameters: MetadataUrl['parameters'] = {};
  for (const pair of query.split('&').filter(Boolean)) {
    const name = parameterNames.find((known) => pair.startsWith(`${known}=`));
    if (!name) throw badUrl(`has an unknown parameter; the known ones are ${parameterNames.join(', ')}`);
    if (name in parameters) throw badUrl(`gives ${name} twice`);
    parameters[name] = decode(pair.slice(name.length + 1));
  }
  return parameters;
}

/** `URL` cannot do this: it takes no list of hosts, and its errors carry their input. */
export function parseMetadataUrl(url: string): MetadataUrl {
  if (url === 'P2PHANDSHAKE') throw badUrl('cannot be P2PHANDSHAKE; to connect by address, leave `metadata` out');
  const head = /^embedded(?:\?(.*))?$/s.exec(url.trim());
  if (head) {
    const parameters = readParameters(head[1] ?? '');
    return {
      kind: 'embedded',
      isHead: true,
      isSecure: false,
      endpoints: [],
      path: '',
      ...readUser(''),
      parameters,
      shown: 'this engine',
    };
  }
  const [, given = '', user = '', rest = ''] = /^([a-z]+):\/\/(?:(.*)@)?(.*)$/is.exec(url.trim()) ?? [];
  const scheme = given.toLowerCase() as keyof typeof defaultPorts;
  if (!Object.hasOwn(defaultPorts, scheme)) {
    throw badUrl(`must begin with one of ${Object.keys(defaultPorts).join('://, ')}://, or be the word embedded`);
  }
  if (/[/?#]/.test(user) || rest.includes('#')) {
    throw badUrl('has a /, ?, # or @ out of place; write them as %2F, %3F, %23 and %40');
  }
  const kind = (/^(etcd|redis|http)/.exec(scheme)?.[0] ?? 'embedded') as ServiceKind;
  const [, hosts = '', path = '', query = ''] = /^([^/?]*)([^?]*)\??(.*)$/s.exec(rest)!;
  const endpoints = hosts.split(',').map((host) => readEndpoint(host, defaultPorts[scheme]));
  if (kind !== 'etcd' && endpoints.length > 1) throw badUrl('has several hosts, which only etcd can have');
  if (kind === 'etcd' && path.length > 1) throw badUrl('has a path, which etcd has no use for; a prefix is ?prefix=');
  if (kind === 'embedded' && path.length > 1)
    throw badUrl('has a path, which a head has no use for; a prefix is ?prefix=');
  if (kind === 'redis' && !/^(\/\d{0,9})?$/.test(path)) throw badUrl('has a path that is not the number of a database');
  if (/[^!-~]/.test(path)) throw badUrl('has a character in its path that must be percent-encoded');
  return {
    kind,
    isHead: false,
    isSecure: scheme === `${kind}s`,
    endpoints,
    path,
    ...readUser(user),
    parameters: readParameters(query),
    shown: `${scheme}://${endpoints.map(formatAddress).join(',')}${path}`,
  };
}

export function urlToShow(shown: string, prefix: string | undefined): string {
  return prefix === undefined ? shown : `${shown}?prefix=${encodeURIComponent(prefix)}`;
}
