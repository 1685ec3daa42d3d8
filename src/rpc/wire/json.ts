import {
  createRegistry,
  fromJson,
  fromJsonString,
  toJson,
  type DescFile,
  type DescMessage,
  type JsonReadOptions,
  type JsonValue,
  type Message,
  type Registry,
} from '@bufbuild/protobuf';
import * as wellKnown from '@bufbuild/protobuf/wkt';

/** A string, which may be cut short, or a number. */
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?|-?\d[\d.eE+-]*/gs;
const LONG_INTEGER = /^-?[1-9]\d{15,19}$/;
const UNTYPED = /^google\.protobuf\.(Struct|Value|ListValue)$/;

/** Those of `google/protobuf`. */
export const wellKnownFiles = Object.values<unknown>(wellKnown).filter(
  (value): value is DescFile => (value as Partial<DescFile>).kind === 'file',
);

const registries = new WeakMap<DescFile, Registry>();

/** The types that an `Any` or an extension can name: the well-known ones, and those of the message's file and its imports. */
function registryOf({ file }: DescMessage): Registry {
  if (!registries.has(file)) {
    const files = new Set([file]);
    for (const { dependencies } of files) for (const dependency of dependencies) files.add(dependency);
    registries.set(file, createRegistry(...wellKnownFiles, ...files));
  }
  return registries.get(file)!;
}

/** brpc and people write 64-bit integers as numbers, which `JSON.parse` would round. As strings they stay exact. */
function quoteLongIntegers(text: string): string {
  if (!/\d{16}/.test(text)) return text;
  const isInexact = (token: string): boolean => LONG_INTEGER.test(token) && !Number.isSafeInteger(Number(token));
  return text.replace(TOKEN, (token) => (isInexact(token) ? `"${token}"` : token));
}

type JsonParts = Record<string, unknown>;

/** In a `Struct` a string is a string, so there the numbers are taken from the `plain` JSON, which has no added quotes. */
function withPlainStructs(
  schema: DescMessage | undefined,
  quoted: unknown,
  plain: unknown,
  registry: Registry,
): unknown {
  if (!schema) return quoted;
  if (UNTYPED.test(schema.typeName)) return plain;
  if (typeof quoted !== 'object' || quoted === null) return quoted;
  const mend = (type: DescMessage | undefined, within: unknown, plainWithin: unknown, key: string): void => {
    const [parts, plainParts] = [within, plainWithin] as [JsonParts, JsonParts];
    if (Object.hasOwn(parts, key)) parts[key] = withPlainStructs(type, parts[key], plainParts[key], registry);
  };
  if (schema.typeName === wellKnown.AnySchema.typeName) {
    const packed = registry.getMessage(String((quoted as JsonParts)['@type']).replace(/.*\//s, ''));
    if (!packed?.typeName.startsWith('google.protobuf.')) return withPlainStructs(packed, quoted, plain, registry);
    mend(packed, quoted, plain, 'value');
    return quoted;
  }
  for (const field of schema.fields) {
    for (const key of new Set([field.name, field.jsonName])) {
      const [items, plainItems] = [(quoted as JsonParts)[key], (plain as JsonParts)[key]];
      if (field.fieldKind === 'message') mend(field.message, quoted, plain, key);
      else if (field.message && items) for (const at of Object.keys(items)) mend(field.message, items, plainItems, at);
    }
  }
  return quoted;
}

export function readJson(schema: DescMessage, text: string, options: Partial<JsonReadOptions>): Message {
  const registry = options.registry ?? registryOf(schema);
  const quoted = quoteLongIntegers(text);
  // This also refuses what is no JSON, or not of that type.
  const message = fromJsonString(schema, quoted, { ...options, registry });
  if (quoted === text) return message;
  const json = withPlainStructs(schema, JSON.parse(quoted), JSON.parse(text), registry) as JsonValue;
  return fromJson(schema, json, { ...options, registry });
}

/** With the names of the .proto file, as brpc writes them. */
export function writeJson(schema: DescMessage, message: Message, registry = registryOf(schema)): JsonValue {
  return toJson(schema, message, { registry, useProtoFieldName: true });
}

/** With the names in camel case, as gRPC's JSON and Connect have them. */
export const writeCanonicalJson = (schema: DescMessage, message: Message): string =>
  JSON.stringify(toJson(schema, message, { registry: registryOf(schema) }));
