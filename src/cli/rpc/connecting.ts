// The options that the rpc commands share.
import { createHash } from 'node:crypto';
import { Option, type Command } from 'commander';
import { Client, RpcError, rpcLimits, Status, type ClientOptions } from '../../rpc/index.js';
import { CommandError } from '../failure.js';
import { readTextFile } from '../files.js';
import { sizeValue } from '../options.js';

export interface ConnectionFlags {
  readonly transport?: 'rdma' | 'tcp';
  readonly device?: string;
  readonly maxFrame?: number;
}

export interface ClientFlags extends ConnectionFlags {
  readonly tls?: boolean;
  readonly tlsCa?: string;
}

export function addConnectionOptions(command: Command): Command {
  return command
    .addOption(new Option('--transport <name>', 'use only this transport').choices(['rdma', 'tcp']))
    .option('--device <name[:port]>', 'use this RDMA device')
    .option('--max-frame <size>', 'the largest call or reply, with its attachment (default: 64MiB)', sizeValue)
    .addHelpText(
      'after',
      '\nEnvironment:\n  FARLANE_SECRET           lets a client in at a "farlane rpc echo" with the same',
    );
}

export function addClientOptions(command: Command): Command {
  command.option('--tls', 'use TLS').option('--tls-ca <file>', 'use TLS, and trust only this certificate in PEM');
  return addConnectionOptions(command).addHelpText(
    'after',
    '  FARLANE_RPC_CREDENTIALS  sent as it is, for any other server',
  );
}

export const frameLimitOf = ({ maxFrame }: ConnectionFlags): number => maxFrame ?? rpcLimits.frameBytes;

export function connectionOptions(flags: ConnectionFlags): Pick<ClientOptions, 'rdma' | 'device' | 'maxFrameBytes'> {
  const rdma = flags.transport === undefined ? 'auto' : flags.transport === 'rdma' ? 'required' : 'off';
  return { rdma, device: flags.device, maxFrameBytes: flags.maxFrame };
}

/** baidu_std sends credentials as they are. The secret may also guard engines, so only a hash of it is sent. */
export function secretToken(): string | undefined {
  const secret = process.env.FARLANE_SECRET;
  return secret ? createHash('sha256').update(`farlane-rpc:${secret}`).digest('hex') : undefined;
}

type Extras = { timeoutMs?: number; credentials?: string };

export async function clientOptions(flags: ClientFlags, { timeoutMs, credentials }: Extras): Promise<ClientOptions> {
  return {
    ...connectionOptions(flags),
    tls: flags.tlsCa === undefined ? flags.tls : { ca: await readTextFile(flags.tlsCa) },
    credentials: credentials ?? (process.env.FARLANE_RPC_CREDENTIALS || secretToken()),
    timeoutMs,
  };
}

export async function connect(servers: string, flags: ClientFlags, extras: Extras): Promise<Client> {
  return await Client.connect(servers, await clientOptions(flags, extras));
}

export const CREDENTIALS_HINT =
  'For "farlane rpc echo", set the same FARLANE_SECRET. For another server, set FARLANE_RPC_CREDENTIALS.';

const hintsByStatus: Record<number, string | undefined> = {
  [Status.notAuthenticated]: CREDENTIALS_HINT,
  [Status.connectionFailed]:
    'A server also hangs up on a call that is over its frame limit, if it expects TLS, or if it speaks only gRPC: then add --grpc.',
};

export function explainRefusal(error: unknown): never {
  if (!(error instanceof RpcError)) throw error;
  throw new CommandError({ message: error.message, code: error.code, hint: error.hint ?? hintsByStatus[error.status] });
}
