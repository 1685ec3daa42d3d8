import { ScalarType, type DescField, type DescMessage } from '@bufbuild/protobuf';
import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { FeatureSet_FieldPresence as Presence } from '@bufbuild/protobuf/wkt';
import { NO_BYTES } from '../options.js';

type Init = Record<string, unknown>;

const BULK_BYTES = 16 * 1024;

const mayBeBulk = (field: DescField): boolean =>
  field.scalar === ScalarType.BYTES &&
  field.fieldKind !== 'map' &&
  !field.oneof &&
  field.presence !== Presence.LEGACY_REQUIRED;

const unsetValueOf = (field: DescField): unknown =>
  field.fieldKind === 'list' ? [] : field.presence === Presence.IMPLICIT ? NO_BYTES : undefined;

/** A handler may return nothing, and a spread would lose the fields that an instance of a class has as getters. */
const canBeSpread = (init: Init | undefined): boolean =>
  !!init && (init.$typeName !== undefined || Object.getPrototypeOf(init) === Object.prototype);

/**
 * The library copies a field twice, each time into new memory, and gRPC has no attachments to spare it that. So a
 * message's own large `bytes` fields are copied once, behind its other fields: protobuf takes fields in any order. The
 * function gives undefined if there is none.
 */
export function bulkEncoderOf(
  schema: DescMessage,
  encodeRest: (init: Init) => Uint8Array,
): ((init: Init) => Uint8Array | undefined) | undefined {
  const fields = schema.fields.filter(mayBeBulk);
  if (fields.length === 0) return undefined;
  return (init) => {
    if (!canBeSpread(init)) return undefined;
    let rest = init;
    const parts: Uint8Array[] = [];
    for (const field of fields) {
      const value = init[field.localName];
      const items = field.fieldKind === 'list' ? value : [value];
      if (!Array.isArray(items) || !items.every((item) => item instanceof Uint8Array)) continue;
      if (items.reduce((total, { length }) => total + length, 0) < BULK_BYTES * Math.max(1, items.length)) continue;
      rest = { ...rest, [field.localName]: unsetValueOf(field) };
      for (const item of items) {
        parts.push(new BinaryWriter().tag(field.number, WireType.LengthDelimited).uint32(item.length).finish(), item);
      }
    }
    return parts.length > 0 ? Buffer.concat([encodeRest(rest), ...parts]) : undefined;
  };
}
