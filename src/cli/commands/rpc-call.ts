import { create, toBinary, type DescMethod, type Message, type Registry } from '@bufbuild/protobuf';
import { InvalidArgumentError, Option, type Command } from 'commander';
import { messageOf } from '../../core/index.js';
import { compressions, readJson, writeJson, type Compression, type Fields } from '../../rpc/index.js';
import { CommandError } from '../failure.js';
import { secondsValue } from '../options.js';
import { printJson, printNote, printResult } from '../output.js';
import { addClientOptions, connect, explainRefusal, frameLimitOf, type ClientFlags } from '../rpc/connecting.js';
import { checkWritable, readInput, readTextFile, writeOutput, wrongCall } from '../rpc/files.js';
import { findMethod, loadSchema } from '../rpc/schema.js';
import { formatSize } from '../units.js';

interface CallFlags extends ClientFlags {
  readonly proto?: string[];
  readonly importPath?: string[];
  readonly attach?: string;
  readonly saveAttachment?: string;
  readonly field?: Fields;
  readonly compression?: Compression;
  readonly checksum?: boolean;
  readonly timeout: number;
  readonly json?: boolean;
}

const addToList = (text: string, earlier: string[] = []): string[] => [...earlier, text];

function addField(text: string, earlier: Fields = {}): Fields {
  const at = text.indexOf('=');
  if (at < 1) throw new InvalidArgumentError('Give NAME=VALUE.');
  return { ...earlier, [text.slice(0, at)]: text.slice(at + 1) };
}

export function defineCall(command: Command): void {
  command
    .description('Call one method, and print its reply as JSON.')
    .argument('<server>', 'HOST:PORT, unix:PATH, list://A,B, file://PATH or dns://HOST:PORT')
    .argument('<method>', 'Service/Method, with or without the package')
    .argument('[request]', 'JSON, @FILE, or "-" for standard input', '{}')
    .option(
      '--proto <file>',
      'a .proto file or a descriptor set; may be repeated (default: the echo services)',
      addToList,
    )
    .option('-I, --import-path <folder>', 'where imports are found; may be repeated', addToList)
    .option('--attach <file>', 'send this file, or "-" for standard input, as the attachment')
    .option('--save-attachment <file>', "write the reply's attachment to this file")
    .option('--field <name=value>', 'send a user field; may be repeated', addField)
    .addOption(new Option('--compression <name>', 'compress the message').choices(compressions))
    .option('--checksum', 'send a checksum')
    .option('--timeout <seconds>', 'for connecting, and for the call', secondsValue, 30);
  addClientOptions(command).option('--json', 'print one line, with the fields and the transport too').action(call);
}

async function readRequest(
  source: string,
  method: DescMethod,
  registry: Registry,
  limitBytes: number,
): Promise<Message> {
  const path = source === '-' ? source : /^@(.+)/s.exec(source)?.[1];
  const json = path === undefined ? source : await readTextFile(path, limitBytes);
  const { input } = method;
  try {
    const request = readJson(input, json.trim() || '{}', { registry });
    // Finds a missing required field before a server is dialled.
    toBinary(input, create(input, request));
    return request;
  } catch (error) {
    const isFileName = path === undefined && /^[\w./].*\.json$/.test(source);
    const fields = `Its fields are: ${input.fields.map(({ name }) => name).join(', ') || 'none'}.`;
    throw wrongCall(
      `the request is no ${input.typeName}: ${messageOf(error)}`,
      isFileName ? `To read a file, write @${source}.` : fields,
    );
  }
}

async function call(servers: string, name: string, source: string, flags: CallFlags): Promise<void> {
  const { attach, saveAttachment, field: fields, compression, checksum } = flags;
  if (attach === '-' && /^@?-$/.test(source))
    throw wrongCall('standard input can be the request or the attachment, but not both');
  const registry = await loadSchema(flags.proto ?? [], flags.importPath ?? []);
  const method = findMethod(registry, name, flags.proto !== undefined);
  const request = await readRequest(source, method, registry, frameLimitOf(flags));
  const attachment = attach === undefined ? undefined : await readInput(attach, frameLimitOf(flags));
  // A call may not be repeatable, so learn now that its reply could not be kept.
  if (saveAttachment !== undefined) await checkWritable(saveAttachment);

  const timeoutMs = flags.timeout * 1000;
  await using client = await connect(servers, flags, { timeoutMs });
  const send = client.service(method.parent)[method.localName]!;
  const reply = await send(request, { attachment, fields, compression, checksum, timeoutMs }).catch(explainRefusal);

  const attachmentBytes = reply.attachment.length;
  try {
    const message = writeJson(method.output, reply.message, registry);
    const { server, transport } = reply;
    if (flags.json) printJson({ message, fields: reply.fields, attachmentBytes, server, transport });
    else for (const line of JSON.stringify(message, undefined, 2).split('\n')) printResult(line);
  } catch (error) {
    const hint = 'If it holds an Any, add the file of that type with another --proto.';
    throw new CommandError({ message: `the call ran, but its reply cannot be shown: ${messageOf(error)}`, hint });
  } finally {
    if (saveAttachment !== undefined) await writeOutput(saveAttachment, reply.attachment);
  }
  if (saveAttachment === undefined && attachmentBytes > 0 && !flags.json) {
    printNote(`The reply has an attachment of ${formatSize(attachmentBytes)}. --save-attachment FILE keeps it.`);
  }
}
