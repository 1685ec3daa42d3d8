import { realpathSync, statSync } from 'node:fs';
import { basename, dirname, join, normalize, relative, resolve } from 'node:path';
import { clone, fromBinary, fromJsonString } from '@bufbuild/protobuf';
import {
  FileDescriptorProtoSchema,
  FileDescriptorSetSchema,
  type DescriptorProto,
  type FileDescriptorProto,
} from '@bufbuild/protobuf/wkt';
import { decodeText, errnoName, messageOf, readSmallFile } from '../../core/index.js';
import { badSchema } from '../errors.js';
import { wellKnownFiles } from '../wire/json.js';

const MAX_FILE_MIB = 64;
/** Many files import these only for their custom options, which are left out here. */
const FOR_OPTIONS = /(^|\/)(google\/api|gogoproto|protoc-gen-\w+\/options|validate)\/\w+\.proto$/;

const faults: Record<string, string> = { ENOENT: 'there is no such file', EISDIR: 'it is a folder' };

const builtInFiles = new Map(wellKnownFiles.map(({ proto }) => [proto.name, proto]));

const isFile = (path: string): boolean => {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
};

function withAncestors(folder: string): string[] {
  return dirname(folder) === folder ? [folder] : [folder, ...withAncestors(dirname(folder))];
}

/** protoc fills these in, and other tools may not. */
function addJsonNames(scope: FileDescriptorProto | DescriptorProto): void {
  for (const field of [...scope.extension, ...('field' in scope ? scope.field : [])]) {
    field.jsonName ||= field.name.replace(/_+(.?)/g, (_, letter: string) => letter.toUpperCase());
  }
  for (const message of 'field' in scope ? scope.nestedType : scope.messageType) addJsonNames(message);
}

/** Undefined if it is not one. No .proto file begins with a brace, or decodes to files with such names. */
function descriptorSetOf(path: string, bytes: Buffer): FileDescriptorProto[] | undefined {
  try {
    const { file } = fromBinary(FileDescriptorSetSchema, bytes);
    if (file[0]?.name.endsWith('.proto')) return file;
  } catch {
    // Then it is text, or a set that is cut short.
  }
  // A binary set begins with the tag of its first file, and soon has small tags that no text has.
  if (bytes[0] === 0x0a && bytes.some((byte) => byte > 0 && byte < 0x09)) {
    throw badSchema(`${path} is neither a .proto file nor a whole descriptor set`);
  }
  const text = textOf(path, bytes);
  if (/^\s*\{/.test(text)) {
    try {
      return fromJsonString(FileDescriptorSetSchema, text, { ignoreUnknownFields: true }).file;
    } catch (error) {
      throw badSchema(`${path} is no descriptor set: ${messageOf(error)}`);
    }
  }
  return undefined;
}

async function readBytes(path: string): Promise<Buffer> {
  const bytes = await readSmallFile(path, MAX_FILE_MIB * 2 ** 20).catch((error: unknown) => {
    throw badSchema(`cannot read ${path}: ${faults[errnoName(error) ?? ''] ?? messageOf(error)}`);
  });
  if (!bytes) throw badSchema(`cannot read ${path}: it is over the limit of ${MAX_FILE_MIB} MiB`);
  return bytes;
}

/** The parser counts only LF as the end of a line, and of a comment. */
const textOf = (path: string, bytes: Buffer): string => decodeText(bytes, path).replace(/\r\n?/g, '\n');

/** Gathers files so that each comes after those that it imports. */
export class FileGraph {
  /** A source's key is its real path, since it may be imported under several names. A described file's is its name. */
  readonly #files = new Map<string, FileDescriptorProto>();
  /** What reflection calls each source: as it is imported, and never by where it lies on this host. */
  readonly #names = new Map<string, string>();
  readonly #importPaths: readonly string[];
  readonly #begun = new Set<string>();

  constructor(importPaths: readonly string[]) {
    this.#importPaths = importPaths;
  }

  async add(given: string): Promise<void> {
    // As for protoc, it may be named from an import path.
    const path = [given, ...this.#importPaths.map((folder) => join(folder, given))].find(isFile) ?? given;
    const bytes = await readBytes(path);
    const set = descriptorSetOf(path, bytes);
    if (set) return this.addSet(set, 'the descriptor set', 'Give protoc --include_imports.');
    const key = await this.#addSource(path, bytes);
    const names = [...this.#importPaths, '.'].map((folder) => relative(folder, path));
    if (!this.#names.has(key)) this.#names.set(key, names.find((name) => !name.startsWith('../')) ?? basename(path));
  }

  /** In any order. The well-known files may be missing. */
  addSet(set: readonly FileDescriptorProto[], source: string, hint?: string): void {
    const byName = new Map(set.map((file) => [file.name, file]));
    const add = (file: FileDescriptorProto): void => {
      if (!this.#begin(file.name)) return;
      for (const name of file.dependency) {
        const dependency = byName.get(name) ?? this.#files.get(name) ?? builtInFiles.get(name);
        if (!dependency) throw badSchema(`${source} lacks ${name}, which ${file.name} imports`, hint);
        add(dependency);
      }
      this.#files.set(file.name, file);
    };
    set.forEach(add);
  }

  finish(): FileDescriptorProto[] {
    const taken = new Set([...this.#files.keys()].filter((key) => !this.#names.has(key)));
    for (const [key, wanted] of this.#names) {
      let name = wanted;
      for (let count = 2; taken.has(name); count++) name = `${count}/${wanted}`;
      taken.add(name);
      this.#names.set(key, name);
    }
    const nameOf = (key: string): string => this.#names.get(key) ?? key;
    return [...this.#files].map(([key, file]) => {
      const copy = clone(FileDescriptorProtoSchema, file);
      addJsonNames(copy);
      return Object.assign(copy, { name: nameOf(key), dependency: file.dependency.map(nameOf) });
    });
  }

  #begin(key: string): boolean {
    if (this.#files.has(key)) return false;
    if (this.#begun.has(key)) throw badSchema(`${key} imports itself, through other files or directly`);
    this.#begun.add(key);
    return true;
  }

  /** Returns its key. */
  async #addSource(path: string, bytes?: Buffer): Promise<string> {
    const key = isFile(path) ? realpathSync(path) : path;
    if (!this.#begin(key)) return key;
    const { ProtoSource } = await import('./source.js');
    const source = new ProtoSource(path, textOf(path, bytes ?? (await readBytes(path))));
    const [imports, missing] = [new Set<string>(), [] as string[]];
    for (const name of source.imports) {
      const imported = await this.#addImport(name, path);
      if (imported === undefined) missing.push(name);
      else imports.add(imported);
    }
    const reached = new Set([...imports].map((each) => this.#files.get(each)!));
    for (const { dependency } of reached) for (const each of dependency) reached.add(this.#files.get(each)!);
    this.#files.set(key, source.describe(key, [...imports], reached, missing));
    return key;
  }

  /** Undefined for a file that is missing, and may not be needed. */
  async #addImport(name: string, importer: string): Promise<string | undefined> {
    const builtIn = builtInFiles.get(name);
    if (builtIn) {
      this.addSet([builtIn], name);
      return name;
    }
    const folders = [...this.#importPaths, ...withAncestors(dirname(resolve(importer))), '.'];
    const path = folders.map((folder) => join(folder, name)).find(isFile);
    if (path === undefined) {
      if (FOR_OPTIONS.test(name)) return undefined;
      const hint = 'Name the folder that it starts from in `importPaths`, or with -I.';
      throw badSchema(`cannot find ${name}, which ${importer} imports`, hint);
    }
    const key = await this.#addSource(path);
    this.#names.set(key, normalize(name).replace(/^(\.\.\/)+/, ''));
    return key;
  }
}
