// protobufjs parses. Its own descriptors merge files, and lose each one's syntax and imports, so we make them here.
import { fromJson, type JsonObject, type JsonValue } from '@bufbuild/protobuf';
import { FileDescriptorProtoSchema, type DescriptorProto, type FileDescriptorProto } from '@bufbuild/protobuf/wkt';
import protobuf from 'protobufjs';
import { messageOf } from '../../core/index.js';
import { badSchema } from '../errors.js';

type Field = protobuf.Field & { rule?: string; keyType?: string; jsonName?: string };
type Scope = protobuf.NamespaceBase;
/** A type, and the file that defines it if that is another. */
type Known = { kind: 'TYPE_MESSAGE' | 'TYPE_ENUM'; file?: string };

const isScalar = (type: string): boolean => Object.hasOwn(protobuf.types.basic, type);

function childrenOf<Child>(scope: Scope, kind: new (...values: never[]) => Child): Child[] {
  return scope.nestedArray.filter((child) => child instanceof kind) as Child[];
}

/** The standard options that bear on a call, on a message's shape or on whether the file is valid. */
const KEPT_OPTIONS = ['packed', 'jstype', 'idempotency_level', 'allow_alias', 'deprecated', 'message_set_wire_format'];
/** The parser tells of a file's syntax and features only by giving them to each thing that the file defines. */
const PROBE = 'FarlaneProbeOfTheFile';
const INTEGER_DEFAULT = /(\w+)\s*=\s*\w+\s*\[[^\]]*?\bdefault\s*=\s*(-?)(0x[\da-f]+|\d+)\b/gi;
const STRING = /(["'])(?:\\.|(?!\1)[^\\\n])*\1/g;
const STRING_DEFAULT = new RegExp(String.raw`\bdefault\s*=(?:\s*${STRING.source})+`, 'g');

/** The parser makes a character of each escaped byte and knows no `\u`, so it is given a default's text as bytes too. */
function escapeDefaults(text: string): string {
  const escape = (whole: string, short?: string, long?: string): string => {
    const digits = short ?? long;
    if (digits === undefined && whole.startsWith('\\')) return whole;
    const character = digits === undefined ? whole : String.fromCodePoint(parseInt(digits, 16));
    return Buffer.from(character).toString('hex').replace(/../g, '\\x$&');
  };
  return text.replace(STRING_DEFAULT, (found) =>
    found.replace(STRING, (string) => string.replace(/\\u([\da-fA-F]{4})|\\U([\da-fA-F]{8})|\\.|\P{ASCII}/gu, escape)),
  );
}

const featuresOf = ({ options }: protobuf.ReflectionObject): [string, JsonValue][] =>
  Object.entries((options?.features ?? {}) as JsonObject).filter(([name]) => /^\w+$/.test(name));

/** The parser rounds an integer past 2^53, so its digits are looked up in the text. */
function exactDefault(text: string, fieldName: string, rounded: number): string {
  for (const [, name, sign, digits] of Number.isSafeInteger(rounded) ? [] : text.matchAll(INTEGER_DEFAULT)) {
    const exact = BigInt(digits!.replace(/^0(?=[0-7]+$)/, '0o')) * (sign ? -1n : 1n);
    if (name === fieldName && Number(exact) === rounded) return String(exact);
  }
  return String(BigInt(rounded));
}

/** As protoc writes it. */
function defaultOf({ name, type, options }: Field, text: string): string | null {
  const value = options?.default as string | number | boolean | undefined;
  if (value === undefined) return null;
  if (type === 'bytes')
    return String(value).replace(
      /[^ -[\]-~]/g,
      (byte) => `\\${(byte.charCodeAt(0) & 255).toString(8).padStart(3, '0')}`,
    );
  if (type === 'string') return Buffer.from(String(value), 'latin1').toString();
  if (typeof value !== 'number') return String(value);
  if (!Number.isFinite(value)) return String(value).toLowerCase().replace('infinity', 'inf');
  return type.endsWith('64') ? exactDefault(text, name, value) : String(value);
}

function addTypes(
  types: Map<string, Known>,
  file: string,
  prefix: string,
  scope: FileDescriptorProto | DescriptorProto,
): void {
  for (const { name } of scope.enumType) types.set(`${prefix}.${name}`, { kind: 'TYPE_ENUM', file });
  for (const message of 'field' in scope ? scope.nestedType : scope.messageType) {
    types.set(`${prefix}.${message.name}`, { kind: 'TYPE_MESSAGE', file });
    addTypes(types, file, `${prefix}.${message.name}`, message);
  }
}

/** Those that stand for a proto3 `optional` must come last. */
function oneofsOf({ oneofsArray }: protobuf.Type): protobuf.OneOf[] {
  const isSynthetic = ({ fieldsArray }: protobuf.OneOf): number =>
    Number(fieldsArray[0]?.options?.proto3_optional === true);
  return oneofsArray.toSorted((one, other) => isSynthetic(one) - isSynthetic(other));
}

/** The text of one .proto file. */
export class ProtoSource {
  readonly imports: string[];
  readonly #path: string;
  readonly #package: string | undefined;
  readonly #top: Scope;
  /** By full name, with a dot in front. */
  readonly #types = new Map<string, Known>();
  readonly #text: string;
  readonly #syntax: string;
  readonly #features: JsonObject;
  #dependencies = new Set<string>();
  #missing: readonly string[] = [];

  constructor(path: string, text: string) {
    this.#path = path;
    this.#text = text;
    try {
      const parsed = protobuf.parse(`${escapeDefaults(text)}\nmessage ${PROBE} {}`, { keepCase: true });
      this.imports = [...(parsed.imports ?? []), ...(parsed.weakImports ?? [])];
      this.#package = parsed.package;
      this.#top = parsed.package === undefined ? parsed.root : parsed.root.define(parsed.package);
      const probe = this.#top.get(PROBE) as protobuf.Type & { _edition: string };
      this.#syntax = probe._edition;
      this.#features = Object.fromEntries(featuresOf(probe));
      this.#top.remove(probe);
    } catch (error) {
      const isPastEnd = messageOf(error).endsWith(`line ${text.split('\n').length + 1})`);
      const why = isPastEnd ? 'it ends in the middle of a definition' : messageOf(error);
      throw badSchema(`cannot parse ${path}: ${why}`, 'A descriptor set from protoc works in its place.');
    }
  }

  /** `reached` has all that it imports, directly or not. `missing` names the imports that were not found. */
  describe(
    name: string,
    imports: string[],
    reached: Iterable<FileDescriptorProto>,
    missing: string[],
  ): FileDescriptorProto {
    for (const file of reached) addTypes(this.#types, file.name, file.package ? `.${file.package}` : '', file);
    this.#addOwnTypes(this.#top);
    this.#dependencies = new Set(imports);
    this.#missing = missing;
    const syntax = this.#syntax;
    const file: JsonObject = {
      name,
      package: this.#package ?? null,
      ...(syntax.startsWith('proto') ? { syntax } : { syntax: 'editions', edition: `EDITION_${syntax}` }),
      messageType: childrenOf(this.#top, protobuf.Type).map((type) => this.#message(type)),
      service: childrenOf(this.#top, protobuf.Service).map((service) => this.#service(service)),
      ...this.#enumsAndExtensions(this.#top),
      dependency: [...this.#dependencies],
      options: Object.keys(this.#features).length > 0 ? { features: this.#features } : null,
    };
    try {
      return fromJson(FileDescriptorProtoSchema, file);
    } catch (error) {
      throw badSchema(`cannot use ${this.#path}: ${messageOf(error)}`);
    }
  }

  #options(object: protobuf.ReflectionObject): JsonObject | null {
    const options = Object.entries<JsonValue>(object.options ?? {}).filter(([name]) => KEPT_OPTIONS.includes(name));
    const isOfFile = ([name, value]: [string, JsonValue]): boolean =>
      object.parent === this.#top && this.#features[name] === value;
    const features = featuresOf(object).filter((feature) => !isOfFile(feature));
    if (features.length > 0) options.push(['features', Object.fromEntries(features)]);
    return options.length > 0 ? Object.fromEntries(options) : null;
  }

  #addOwnTypes(scope: Scope): void {
    for (const { fullName } of childrenOf(scope, protobuf.Enum)) this.#types.set(fullName, { kind: 'TYPE_ENUM' });
    for (const type of childrenOf(scope, protobuf.Type)) {
      this.#types.set(type.fullName, { kind: 'TYPE_MESSAGE' });
      this.#addOwnTypes(type);
    }
  }

  /** Looks from the innermost scope outwards. */
  #resolve(name: string, user: protobuf.ReflectionObject): string {
    const scopes = user.parent!.fullName.split('.');
    const candidates = name.startsWith('.')
      ? [name]
      : scopes.map((_, index) => [...scopes.slice(0, scopes.length - index), name].join('.'));
    const found = candidates.find((candidate) => this.#types.has(candidate));
    if (found === undefined) {
      const lost = this.#missing.length > 0 ? `; these imports were not found: ${this.#missing.join(', ')}` : '';
      throw badSchema(
        `${this.#path}: ${user.fullName.slice(1)} uses ${name}, which is neither defined nor imported${lost}`,
      );
    }
    // The parser does not tell which imports are public, so the file itself imports what it gets through those.
    const { file } = this.#types.get(found)!;
    if (file !== undefined) this.#dependencies.add(file);
    return found;
  }

  #typeOf(name: string, field: Field): JsonObject {
    if (isScalar(name)) return { type: `TYPE_${name.toUpperCase()}` };
    const typeName = this.#resolve(name, field);
    return { type: this.#types.get(typeName)!.kind, typeName };
  }

  #field(field: Field): JsonObject {
    const isGroup =
      (field.parent!.get(field.type) as { group?: boolean } | null)?.group === true &&
      field.name.toLowerCase() === field.type.toLowerCase();
    return {
      name: isGroup ? field.name.toLowerCase() : field.name,
      number: field.id,
      label: `LABEL_${(field.rule ?? 'optional').toUpperCase()}`,
      ...this.#typeOf(field.type, field),
      ...(isGroup && { type: 'TYPE_GROUP' }),
      jsonName: (field.options?.json_name as string | undefined) ?? null,
      defaultValue: defaultOf(field, this.#text),
      extendee: field.extend === undefined ? null : this.#resolve(field.extend, field),
      oneofIndex:
        field.partOf && field.parent instanceof protobuf.Type ? oneofsOf(field.parent).indexOf(field.partOf) : null,
      proto3Optional: (field.options?.proto3_optional as boolean | undefined) ?? null,
      options: this.#options(field),
    };
  }

  #message(type: protobuf.Type): JsonObject {
    const nestedType = childrenOf(type, protobuf.Type).map((nested) => this.#message(nested));
    // The parser also lists an extension among the fields of what it extends.
    const own = type.fieldsArray.filter(({ declaringField }) => !declaringField);
    const fields = own.map((field: Field) => {
      if (field.keyType === undefined) return this.#field(field);
      const name = `${field.name.replace(/(?:^_*|_+)(.?)/g, (_, letter: string) => letter.toUpperCase())}Entry`;
      const parts = Object.entries({ key: field.keyType, value: field.type }).map(([part, partType], index) => ({
        name: part,
        number: index + 1,
        label: 'LABEL_OPTIONAL',
        ...this.#typeOf(partType, field),
      }));
      nestedType.push({ name, field: parts, options: { mapEntry: true } });
      return {
        ...this.#field(field),
        label: 'LABEL_REPEATED',
        type: 'TYPE_MESSAGE',
        typeName: `${type.fullName}.${name}`,
      };
    });
    const oneofDecl = oneofsOf(type).map(({ name }) => ({ name }));
    return {
      name: type.name,
      field: fields,
      nestedType,
      oneofDecl,
      extensionRange: (type.extensions ?? []).map(([start, last]) => ({ start: start!, end: last! + 1 })),
      options: this.#options(type),
      ...this.#enumsAndExtensions(type),
    };
  }

  #enumsAndExtensions(scope: Scope): Record<'enumType' | 'extension', JsonValue> {
    return {
      enumType: childrenOf(scope, protobuf.Enum).map((type) => ({
        name: type.name,
        value: Object.entries(type.values).map(([name, number]) => ({ name, number })),
        options: this.#options(type),
      })),
      extension: childrenOf(scope, protobuf.Field).map((field) => this.#field(field)),
    };
  }

  #service({ name, methodsArray }: protobuf.Service): JsonObject {
    const methods = methodsArray.map((method) => ({
      name: method.name,
      inputType: this.#resolve(method.requestType, method),
      outputType: this.#resolve(method.responseType, method),
      clientStreaming: method.requestStream ?? false,
      serverStreaming: method.responseStream ?? false,
      options: this.#options(method),
    }));
    return { name, method: methods };
  }
}
