import {
  createRegistry,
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

export function readJson(schema: DescMessage, text: string, options: Partial<JsonReadOptions>): Message {
  return fromJsonString(schema, quoteLongIntegers(text), { registry: registryOf(schema), ...options });
}

/** With the names of the .proto file, as brpc writes them. */
export function writeJson(schema: DescMessage, message: Message, registry = registryOf(schema)): JsonValue {
  return toJson(schema, message, { registry, useProtoFieldName: true });
}

/** With the names in camel case, as gRPC's JSON and Connect have them. */
export const writeCanonicalJson = (schema: DescMessage, message: Message): string =>
  JSON.stringify(toJson(schema, message, { registry: registryOf(schema) }));
