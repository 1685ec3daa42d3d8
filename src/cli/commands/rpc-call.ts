import { once } from 'node:events';
import type { JsonValue, Message } from '@bufbuild/protobuf';
import { InvalidArgumentError, Option, type Command } from 'commander';
import { ignore, messageOf } from '../../core/index.js';
import {
  compressions,
  importGrpcClient,
  writeJson,
  type CallOptions,
  type Compression,
  type Fields,
  type Messages,
  type Replies,
  type Reply,
} from '../../rpc/index.js';
import { CommandError, wrongCall } from '../failure.js';
import { checkWritable, readInput, writeOutput } from '../files.js';
import { addToList, secondsValue } from '../options.js';
import { printJson, printNote, printResult } from '../output.js';
import { addClientOptions, clientOptions, connect, explainRefusal, frameLimitOf } from '../rpc/connecting.js';
import { Requests } from '../rpc/requests.js';
import { findSchema, type Schema, type SchemaFlags } from '../rpc/schema.js';
import { formatSize } from '../units.js';

const DEFAULT_TIMEOUT_SECONDS = 30;

interface CallFlags extends SchemaFlags {
  readonly grpc?: boolean;
  readonly attach?: string;
  readonly saveAttachment?: string;
  readonly field?: Fields;
  readonly compression?: Compression;
  readonly checksum?: boolean;
  readonly timeout?: number;
  readonly json?: boolean;
}

function addField(text: string, earlier: Fields = {}): Fields {
  const at = text.indexOf('=');
  if (at < 1) throw new InvalidArgumentError('Give NAME=VALUE.');
  return { ...earlier, [text.slice(0, at)]: text.slice(at + 1) };
}

export function defineCall(command: Command): void {
  command
    .description('Call one method, and print each reply as JSON.')
    .argument('<server>', 'HOST:PORT, unix:PATH, list://A,B, file://PATH or dns://HOST:PORT')
    .argument('<method>', 'Service/Method, with or without the package')
    .argument(
      '[request]',
      'JSON, @FILE, or "-" for standard input (default: {}, and for a stream of requests standard input)',
    )
    .option('--proto <file>', 'a .proto file or a descriptor set; may be repeated (default: ask the server)', addToList)
    .option('-I, --import-path <folder>', 'where imports are found; may be repeated', addToList)
    .option(
      '--grpc',
      "call over gRPC (default: only for gRPC's own services, or if the reflection is not that of Farlane)",
    )
    .option('--attach <file>', 'send this file, or "-" for standard input, as the attachment')
    .option('--save-attachment <file>', "write the reply's attachment to this file")
    .option('--field <name=value>', 'send a user field; may be repeated', addField)
    .addOption(new Option('--compression <name>', 'compress the message').choices(compressions))
    .option('--checksum', 'send a checksum')
    .option(
      '--timeout <seconds>',
      `for connecting, and for the call (default: ${DEFAULT_TIMEOUT_SECONDS}, and a stream has no limit)`,
      secondsValue,
    );
  addClientOptions(command).option('--json', 'print one line, with the fields and the transport too').action(call);
}

/** One call, ready to be sent. */
interface Prepared extends Schema {
  readonly input: Message | Messages<Message>;
  readonly options: CallOptions;
  readonly flags: CallFlags;
}

const streamsRequests = ({ method }: Schema): boolean => method.proto.clientStreaming;
const streamsReplies = ({ method }: Schema): boolean => method.proto.serverStreaming;
const patienceMsOf = ({ timeout = DEFAULT_TIMEOUT_SECONDS }: CallFlags): number => timeout * 1000;

async function call(servers: string, name: string, given: string | undefined, flags: CallFlags): Promise<void> {
  const { attach, saveAttachment, field: fields, compression, checksum } = flags;
  const schema = await findSchema(servers, name, flags, patienceMsOf(flags));
  const source = given ?? (streamsRequests(schema) ? '-' : '{}');
  const isFromInput = /^@?-$/.test(source);
  if (attach === '-' && isFromInput)
    throw wrongCall('standard input can be the request or the attachment, but not both');
  const isGrpc = flags.grpc ?? schema.needsGrpc;
  if (isGrpc && (attach ?? saveAttachment ?? compression ?? checksum ?? flags.transport === 'rdma')) {
    throw wrongCall('this call goes over gRPC, so it can have no attachment, compression, checksum or RDMA');
  }
  const requests = new Requests(source, schema.method.input, schema.registry, frameLimitOf(flags));
  const input = await (streamsRequests(schema) ? requests.many() : requests.one());
  const attachment = attach === undefined ? undefined : await readInput(attach, frameLimitOf(flags));
  // A call may not be repeatable, so learn now that its reply could not be kept.
  if (saveAttachment !== undefined) await checkWritable(saveAttachment);

  const isEndless = schema.method.methodKind !== 'unary' && flags.timeout === undefined;
  const options = { attachment, fields, compression, checksum, timeoutMs: isEndless ? undefined : patienceMsOf(flags) };
  try {
    await (isGrpc ? callOverGrpc : callOverBaiduStd)(servers, { ...schema, input, options, flags });
  } finally {
    // A server may end the call while the input is still open.
    if (isFromInput) process.stdin.destroy();
  }
}

async function callOverBaiduStd(servers: string, prepared: Prepared): Promise<void> {
  const { method, input, options, flags } = prepared;
  await using client = await connect(servers, flags, { timeoutMs: patienceMsOf(flags) });
  const send = client.service(method.parent)[method.localName] as (input: unknown, options: CallOptions) => unknown;
  try {
    if (streamsReplies(prepared)) await printStream(send(input, options) as Replies, prepared);
    else await printReply(await (send(input, options) as Promise<Reply>), prepared);
  } catch (error) {
    explainRefusal(error);
  }
}

async function callOverGrpc(servers: string, prepared: Prepared): Promise<void> {
  const { method, input, options, flags } = prepared;
  const { GrpcChannel } = await importGrpcClient();
  using channel = await GrpcChannel.open(servers, await clientOptions(flags, { timeoutMs: patienceMsOf(flags) }));
  const requests = streamsRequests(prepared) ? (input as Messages<Message>) : [input as Message];
  const replies = channel.call(method, requests, options);
  if (streamsReplies(prepared)) return await printStream(replies, prepared);
  const first = await replies.next();
  if (first.done || !(await replies.next()).done) {
    const count = first.done ? 'no reply' : 'several replies';
    throw new CommandError({ message: `the call ran, but ${count} came`, code: 'PROTOCOL_ERROR' });
  }
  const { fields, attachment } = replies;
  await printReply({ message: first.value, fields, attachment, server: channel.address, transport: 'grpc' }, prepared);
}

function printMessage(reply: Message, { method, registry, flags }: Prepared, beside: object = {}): void {
  let message: JsonValue;
  try {
    message = writeJson(method.output, reply, registry);
  } catch (error) {
    const hint = 'If it holds an Any, give the file of that type too, with --proto.';
    throw new CommandError({ message: `the call ran, but its reply cannot be shown: ${messageOf(error)}`, hint });
  }
  if (flags.json) printJson({ message, ...beside });
  else for (const line of JSON.stringify(message, undefined, 2).split('\n')) printResult(line);
}

async function keepAttachment(attachment: Buffer, { saveAttachment, json }: CallFlags): Promise<void> {
  if (saveAttachment !== undefined) await writeOutput(saveAttachment, attachment);
  else if (attachment.length > 0 && !json) {
    printNote(`The reply has an attachment of ${formatSize(attachment.length)}. --save-attachment FILE keeps it.`);
  }
}

async function printReply(
  { message, fields, attachment, server, transport }: Omit<Reply, 'streams' | 'transport'> & { transport: string },
  prepared: Prepared,
): Promise<void> {
  try {
    printMessage(message, prepared, { fields, attachmentBytes: attachment.length, server, transport });
  } finally {
    await keepAttachment(attachment, prepared.flags);
  }
}

/** It reads no faster than standard output takes, and cancels the call once that is closed, as by `head`. */
async function printStream(replies: Replies, prepared: Prepared): Promise<void> {
  const { stdout } = process;
  let isUnread = false;
  stdout.once('error', () => (isUnread = true));
  for await (const message of replies) {
    printMessage(message, prepared);
    if (stdout.writableNeedDrain && !isUnread) await once(stdout, 'drain').catch(ignore);
    if (isUnread) return;
  }
  const { fields, attachment } = replies;
  const hasMore = attachment.length > 0 || Object.keys(fields).length > 0;
  if (prepared.flags.json && hasMore) printJson({ fields, attachmentBytes: attachment.length });
  await keepAttachment(attachment, prepared.flags);
}
