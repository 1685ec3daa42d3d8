import { createRegistry, type DescMethod, type Registry } from '@bufbuild/protobuf';
import { loadProto, shortList } from '../../rpc/index.js';
import { EchoService, PerfTestService } from './echo-server.js';
import { wrongCall } from './files.js';

/** From .proto files and descriptor sets. With none, it has the services of `farlane rpc echo`. */
export async function loadSchema(paths: readonly string[], importPaths: readonly string[]): Promise<Registry> {
  if (paths.length === 0) return createRegistry(EchoService.file, PerfTestService.file);
  return (await loadProto(paths, { importPaths })).registry;
}

/** `name` is `Service/Method` or `Service.Method`, with or without the package. */
export function findMethod(registry: Registry, name: string, isFromFiles: boolean): DescMethod {
  const all = [...registry].flatMap((type) => (type.kind === 'service' ? type.methods : []));
  const [, service, method] = /^[/.]?(.+)[/.](\w+)$/.exec(name) ?? [];
  const named = all.filter((each) => each.name === method);
  const exact = named.filter(({ parent }) => parent.typeName === service);
  const found = exact.length > 0 ? exact : named.filter(({ parent }) => parent.name === service);
  const list = (methods: DescMethod[]): string =>
    shortList(methods.map((each) => `${each.parent.typeName}/${each.name}`));
  if (found.length > 1) throw wrongCall(`${name} could be any of ${list(found)}`, 'Give the package too.');
  if (!found[0]) {
    const known = all.length > 0 ? `There are: ${list(all)}.` : 'The files define no method.';
    throw wrongCall(`no method is named ${name}`, isFromFiles ? known : `Give --proto FILE. Without it: ${list(all)}.`);
  }
  if (found[0].methodKind !== 'unary') throw wrongCall(`${name} is a streaming method, and baidu_std has none`);
  return found[0];
}
