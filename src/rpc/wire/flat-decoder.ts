import { create, ScalarType, type DescMessage, type Message } from '@bufbuild/protobuf';
import { Cursor, tagOf, WireType } from './cursor.js';

/** The library is quicker at a longer one. */
const MAX_STRING_BYTES = 256;

const cursor = new Cursor();
const idle = cursor.bytes;

function readAscii(): string | undefined {
  const end = cursor.span();
  const { bytes, at: start } = cursor;
  if (end - start > MAX_STRING_BYTES) return undefined;
  for (let at = start; at < end; at++) if (bytes[at]! >= 0x80) return undefined;
  cursor.at = end;
  return start === end ? '' : bytes.toString('latin1', start, end);
}

const readers: Partial<Record<ScalarType, () => unknown>> = {
  [ScalarType.STRING]: readAscii,
  [ScalarType.BOOL]: () => cursor.varint() !== 0 || cursor.high !== 0,
  [ScalarType.INT32]: () => cursor.varint(),
  [ScalarType.UINT32]: () => cursor.varint() >>> 0,
  [ScalarType.INT64]: () => cursor.int64(),
  [ScalarType.UINT64]: () => BigInt.asUintN(64, cursor.int64()),
};

/**
 * The library makes a reader, a DataView and a context for every message, which is a tenth of a small call. So a message
 * of only common scalars, numbered up to 15, is read in place. The function gives undefined for anything out of the
 * ordinary, errors too, and the library then has the last word.
 */
export function flatDecoderOf(schema: DescMessage): ((bytes: Buffer) => Message | undefined) | undefined {
  const fieldsByTag = new Array<{ name: string; read: () => unknown } | undefined>(0x80).fill(undefined);
  for (const field of schema.fields) {
    const read = field.fieldKind === 'scalar' && !field.oneof && !field.longAsString && readers[field.scalar];
    const tag = tagOf(field.number, field.scalar === ScalarType.STRING ? WireType.bytes : WireType.varint);
    if (!read || tag >= fieldsByTag.length || field.localName === '__proto__') return undefined;
    fieldsByTag[tag] = { name: field.localName, read };
  }
  return (bytes) => {
    const message: Message & Record<string, unknown> = create(schema);
    cursor.bytes = bytes;
    cursor.at = 0;
    cursor.end = bytes.length;
    try {
      while (cursor.at < cursor.end) {
        const field = fieldsByTag[bytes[cursor.at++]!];
        const value = field?.read();
        if (value === undefined) return undefined;
        message[field!.name] = value;
      }
      return message;
    } catch {
      return undefined;
    } finally {
      cursor.bytes = idle;
    }
  };
}
