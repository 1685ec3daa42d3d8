import { fileURLToPath } from 'node:url';
import { create, createFileRegistry, createRegistry, type DescService, type Registry } from '@bufbuild/protobuf';
import { FileDescriptorSetSchema, type FileDescriptorProto } from '@bufbuild/protobuf/wkt';
import { invalid, messageOf, OptionNames } from '../../core/index.js';
import { badSchema } from '../errors.js';
import type { LoadedService } from '../types.js';
import { wellKnownFiles } from '../wire/json.js';

const MAX_LISTED = 20;

export interface ProtoOptions {
  /** Where imports are found. After these come the importing file's folder, each one above it, and the current one. */
  importPaths?: readonly (string | URL)[];
}

/** What some .proto files define. */
export interface Proto {
  /** By its full name, or by its short one if no other has that. It works wherever a generated service does. */
  service<Service extends DescService = LoadedService>(name: string): Service;
  /** Every message, enum, extension and service, also of the imports, for the functions of `@bufbuild/protobuf`. */
  readonly registry: Registry;
}

const optionNames = OptionNames.of<ProtoOptions>()(['importPaths']);

function pathOf(name: string, value: unknown): string {
  if (value instanceof URL && value.protocol === 'file:') return fileURLToPath(value);
  if (typeof value === 'string' && !value.includes('\0'))
    return value.startsWith('file://') ? fileURLToPath(value) : value;
  throw invalid(name, 'a path or a file URL', value);
}

/** @internal */
export const shortList = (names: string[]): string =>
  names.slice(0, MAX_LISTED).join(', ') + (names.length > MAX_LISTED ? ' and others' : '');

function findService(registry: Registry, name: string): DescService {
  if (typeof name !== 'string') throw invalid("the service's name", 'a string', name);
  const exact = registry.getService(name);
  if (exact) return exact;
  const all = [...registry].filter((type) => type.kind === 'service');
  const found = all.filter((service) => service.name === name);
  const list = (services: DescService[]): string => shortList(services.map(({ typeName }) => typeName));
  if (found.length > 1) throw badSchema(`${name} could be any of ${list(found)}`, 'Give the package too.');
  if (found[0]) return found[0];
  throw badSchema(`no service is named ${name}; the files define ${list(all) || 'none'}`);
}

/** @internal Each file comes after those that it imports. */
export function registryOfFiles(file: FileDescriptorProto[], source: string): Registry {
  try {
    // An Any may hold a well-known type that nothing imports.
    return createRegistry(...wellKnownFiles, createFileRegistry(create(FileDescriptorSetSchema, { file })));
  } catch (error) {
    throw badSchema(`cannot use ${source}: ${messageOf(error)}`);
  }
}

/** Reads .proto files, or descriptor sets in binary or JSON, with all that they import. It needs no protoc. */
export async function loadProto(
  files: string | URL | readonly (string | URL)[],
  options: ProtoOptions = {},
): Promise<Proto> {
  optionNames.check(options);
  const { importPaths = [] } = options;
  if (!Array.isArray(importPaths)) throw invalid('importPaths', 'an array of folders', importPaths);
  const paths = [files].flat().map((file) => pathOf('a .proto file', file));
  if (paths.length === 0) throw invalid('the files', 'at least one path', files);
  const { FileGraph } = await import('./files.js');
  const graph = new FileGraph(importPaths.map((folder) => pathOf('an import path', folder)));
  for (const path of paths) await graph.add(path);
  const registry = registryOfFiles(graph.finish(), paths.join(', '));
  return { registry, service: <Service>(name: string) => findService(registry, name) as Service };
}
