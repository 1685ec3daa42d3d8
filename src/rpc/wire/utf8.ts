// The protobuf library puts U+FFFD in place of what is not UTF-8, or fails without a name. These find the field.
import { isAscii, isUtf8 } from 'node:buffer';
import { ScalarType, type DescField, type DescMessage, type Message } from '@bufbuild/protobuf';
import { isReflectMessage, reflect, type ReflectMessage } from '@bufbuild/protobuf/reflect';
import { BinaryReader, WireType } from '@bufbuild/protobuf/wire';
import { notUtf8 } from '../errors.js';

/** As the library has. */
const MAX_DEPTH = 100;

const refusalOf = ({ parent, name }: DescField): Error => notUtf8(`the string in the field ${parent.typeName}.${name}`);

function checkEncodedValue(reader: BinaryReader, field: DescField, isString: boolean, depth: number): void {
  const bytes = reader.bytes();
  if (isString && !isUtf8(bytes)) throw refusalOf(field);
  if (!isString && field.message) checkEncodedFields(new BinaryReader(bytes), field.message, depth + 1);
}

function checkEncodedEntry(entry: BinaryReader, field: DescField & { fieldKind: 'map' }, depth: number): void {
  while (entry.pos < entry.len) {
    const [number, wireType] = entry.tag();
    const isString = (number === 1 ? field.mapKey : field.scalar) === ScalarType.STRING;
    if (wireType === WireType.LengthDelimited && number <= 2) checkEncodedValue(entry, field, isString, depth);
    else entry.skip(wireType, number);
  }
}

function checkEncodedFields(reader: BinaryReader, schema: DescMessage, depth: number): void {
  if (depth > MAX_DEPTH) throw new Error(`its messages are nested over ${MAX_DEPTH} deep`);
  while (reader.pos < reader.len) {
    const [number, wireType] = reader.tag();
    if (wireType === WireType.EndGroup) return;
    const field = schema.fields.find((each) => each.number === number);
    if (field?.message && wireType === WireType.StartGroup) checkEncodedFields(reader, field.message, depth + 1);
    else if (!field || wireType !== WireType.LengthDelimited) reader.skip(wireType, number);
    else if (field.fieldKind === 'map') checkEncodedEntry(new BinaryReader(reader.bytes()), field, depth);
    else checkEncodedValue(reader, field, field.scalar === ScalarType.STRING, depth);
  }
}

/** Throws if a string of the encoded message is not UTF-8. */
export function checkEncodedStrings(schema: DescMessage, bytes: Uint8Array): void {
  if (!isAscii(bytes)) checkEncodedFields(new BinaryReader(bytes), schema, 0);
}

function holdsBrokenString(value: unknown): boolean {
  if (typeof value === 'string') return !value.isWellFormed();
  if (typeof value !== 'object' || value === null || value instanceof Uint8Array) return false;
  if (Array.isArray(value)) return value.some(holdsBrokenString);
  return Object.keys(value).some((key) => !key.isWellFormed() || holdsBrokenString(value[key as keyof object]));
}

function refuseBrokenString(message: ReflectMessage): void {
  for (const field of message.fields.filter((each) => message.isSet(each))) {
    let values: unknown[];
    if (field.fieldKind === 'map') values = [...message.get(field)].flat();
    else values = field.fieldKind === 'list' ? [...message.get(field)] : [message.get(field)];
    for (const value of values) {
      if (typeof value === 'string' && !value.isWellFormed()) throw refusalOf(field);
      if (isReflectMessage(value)) refuseBrokenString(value);
    }
  }
}

/** Throws if a string of the message cannot be written as UTF-8. Reflection is slow, so it only finds the name. */
export function checkStrings(schema: DescMessage, message: Message): void {
  if (holdsBrokenString(message)) refuseBrokenString(reflect(schema, message));
}
