// Finds the method that `rpc call` is to call.
import { createRegistry, type DescMethod, type Registry } from '@bufbuild/protobuf';
import { importGrpcClient, loadProto, shortList } from '../../rpc/index.js';
import { CommandError, describeFailure, wrongCall } from '../failure.js';
import { CREDENTIALS_HINT, clientOptions, type ClientFlags } from './connecting.js';
import { EchoService, PerfTestService } from './echo-server.js';

export interface SchemaFlags extends ClientFlags {
  readonly proto?: string[];
  readonly importPath?: string[];
}

export interface Schema {
  readonly method: DescMethod;
  readonly registry: Registry;
  /** It is one of gRPC's own, or from the reflection of a server that is not Farlane. */
  readonly needsGrpc: boolean;
}

const partsOf = (name: string): string[] => /^[/.]?(.+)[/.](\w+)$/.exec(name)?.slice(1) ?? [];
const methodsOf = (registry: Registry): DescMethod[] =>
  [...registry].flatMap((type) => (type.kind === 'service' ? type.methods : []));

function methodsNamed(registry: Registry, name: string): DescMethod[] {
  const [service, method] = partsOf(name);
  const named = methodsOf(registry).filter((each) => each.name === method);
  const exact = named.filter(({ parent }) => parent.typeName === service);
  return exact.length > 0 ? exact : named.filter(({ parent }) => parent.name === service);
}

/** `name` is `Service/Method` or `Service.Method`, with or without the package. */
export function findMethod(registry: Registry, name: string): DescMethod {
  const [all, found] = [methodsOf(registry), methodsNamed(registry, name)];
  const list = (methods: DescMethod[]): string =>
    shortList(methods.map((each) => `${each.parent.typeName}/${each.name}`));
  if (found.length > 1) throw wrongCall(`${name} could be any of ${list(found)}`, 'Give the package too.');
  if (found[0]) return found[0];
  throw wrongCall(`no method is named ${name}`, all.length > 0 ? `There are: ${list(all)}.` : 'No method is defined.');
}

async function reflect(
  servers: string,
  name: string,
  flags: ClientFlags,
  timeoutMs: number,
): Promise<Omit<Schema, 'method'>> {
  const { GrpcChannel, Reflection } = await importGrpcClient();
  using channel = await GrpcChannel.open(servers, await clientOptions(flags, { timeoutMs }));
  const reflection = new Reflection(channel, timeoutMs);
  const all = await reflection.serviceNames();
  const [wanted] = partsOf(name);
  const named = all.filter((service) => `.${service}`.endsWith(`.${wanted}`));
  // With no such service, the error lists the methods of all.
  const registry = await reflection.registryOf(named.length > 0 ? named : all);
  return { registry, needsGrpc: !reflection.isFarlane };
}

/** From the files that are given, or else from the server's reflection, or else from the services of `rpc echo`. */
export async function findSchema(
  servers: string,
  name: string,
  flags: SchemaFlags,
  timeoutMs: number,
): Promise<Schema> {
  const { registry, needsGrpc } = flags.proto
    ? { registry: (await loadProto(flags.proto, { importPaths: flags.importPath })).registry, needsGrpc: false }
    : await reflect(servers, name, flags, timeoutMs).catch((error: unknown) => {
        const builtIn = createRegistry(EchoService.file, PerfTestService.file);
        if (methodsNamed(builtIn, name).length > 0) return { registry: builtIn, needsGrpc: false };
        const { message, code, hint } = describeFailure(error);
        const otherwise = 'For a server without reflection, such as brpc, give --proto FILE.';
        throw new CommandError({
          message: `cannot ask the server about ${name}: ${message}`,
          code,
          hint: `${hint ?? (code === 'ACCESS_DENIED' ? CREDENTIALS_HINT : '')} ${otherwise}`.trim(),
        });
      });
  const method = findMethod(registry, name);
  return { registry, method, needsGrpc: needsGrpc || /^grpc\.(health|reflection)\./.test(method.parent.typeName) };
}
