import { ScalarType, type DescMessage } from '@bufbuild/protobuf';
import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { FeatureSet_FieldPresence as Presence } from '@bufbuild/protobuf/wkt';

type Write = (writer: BinaryWriter, value: never) => unknown;
type Kind = [type: string, wireType: WireType, write: Write];

const kinds: Partial<Record<ScalarType, Kind>> = {
  [ScalarType.STRING]: ['string', WireType.LengthDelimited, (writer, value) => writer.string(value)],
  [ScalarType.BYTES]: ['object', WireType.LengthDelimited, (writer, value) => writer.bytes(value)],
  [ScalarType.BOOL]: ['boolean', WireType.Varint, (writer, value) => writer.bool(value)],
  [ScalarType.INT32]: ['number', WireType.Varint, (writer, value) => writer.int32(value)],
  [ScalarType.UINT32]: ['number', WireType.Varint, (writer, value) => writer.uint32(value)],
  [ScalarType.INT64]: ['bigint', WireType.Varint, (writer, value) => writer.int64(value)],
  [ScalarType.UINT64]: ['bigint', WireType.Varint, (writer, value) => writer.uint64(value)],
};

/** A longer value would leave the shared writer large for good. */
const MAX_STRING_LENGTH = 1024;
const MAX_BYTES = 16 * 1024;

let writer = new BinaryWriter();

/**
 * The library allocates a buffer outside the heap for every message, which is a sixth of a small call. So a message of
 * only common scalars, as goes beside an attachment, is written with one shared writer. The function gives undefined for
 * anything out of the ordinary, errors too, and the library then has the last word.
 */
export function flatEncoderOf(
  schema: DescMessage,
): ((init: Record<string, unknown>) => Uint8Array | undefined) | undefined {
  const fields = schema.fields
    .toSorted((one, other) => one.number - other.number)
    .map((field) => {
      const kind = field.fieldKind === 'scalar' && !field.oneof ? kinds[field.scalar] : undefined;
      return kind && { name: field.localName, number: field.number, presence: field.presence, kind };
    });
  if (!fields.every((field) => field !== undefined)) return undefined;
  const writeAll = (init: Record<string, unknown>): boolean => {
    for (const { name, number, presence, kind } of fields) {
      const value = init[name];
      if (value === undefined && presence !== Presence.LEGACY_REQUIRED) continue;
      if (typeof value !== kind[0]) return false;
      if (typeof value === 'string' && (value.length > MAX_STRING_LENGTH || !value.isWellFormed())) return false;
      const isBytes = kind[0] === 'object';
      if (isBytes && !(value instanceof Uint8Array && value.length < MAX_BYTES)) return false;
      const isZero = isBytes ? (value as Uint8Array).length === 0 : !value && !Number.isNaN(value);
      if (presence === Presence.IMPLICIT && isZero) continue;
      kind[2](writer.tag(number, kind[1]), value as never);
    }
    return true;
  };
  return (init) => {
    try {
      if (init.$typeName === undefined && writeAll(init)) return writer.finish();
      writer.finish();
    } catch {
      writer = new BinaryWriter();
    }
    return undefined;
  };
}
