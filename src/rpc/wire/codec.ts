import { isUtf8 } from 'node:buffer';
import {
  create,
  fromBinary,
  ScalarType,
  toBinary,
  type DescField,
  type DescMessage,
  type Message,
  type MessageInitShape,
} from '@bufbuild/protobuf';
import { reflect, type ReflectMessage } from '@bufbuild/protobuf/reflect';
import { fromText } from '@bufbuild/protobuf/txtpb';
import { EmptySchema, FeatureSet_FieldPresence } from '@bufbuild/protobuf/wkt';
import { notUtf8 } from '../errors.js';
import { bulkEncoderOf } from './bulk-encoder.js';
import { damagedPart } from './checksum.js';
import { inflate } from './compression.js';
import { flatDecoderOf } from './flat-decoder.js';
import { flatEncoderOf } from './flat-encoder.js';
import { readJson } from './json.js';
import type { Meta } from './meta.js';
import { checkEncodedStrings, checkStrings } from './utf8.js';

export const ContentType = { protobuf: 0, brpcJson: 1, json: 2, text: 3 } as const;

const isRequired = (field: DescField): boolean => field.presence === FeatureSet_FieldPresence.LEGACY_REQUIRED;

/** proto2's strings, which the library decodes without a check. */
const isUncheckedString = (field: DescField): boolean =>
  !field.utf8Validation &&
  (field.scalar === ScalarType.STRING || (field.fieldKind === 'map' && field.mapKey === ScalarType.STRING));

/** Whether it has such a field, however deep. */
function holds(schema: DescMessage, isWanted: (field: DescField) => boolean, seen = new Set<DescMessage>()): boolean {
  if (seen.has(schema)) return false;
  seen.add(schema);
  return schema.fields.some((field) => isWanted(field) || (field.message && holds(field.message, isWanted, seen)));
}

function innerMessages(message: ReflectMessage, field: DescField): Iterable<unknown> {
  if (!message.isSet(field)) return [];
  if (field.fieldKind === 'message') return [message.get(field)];
  return field.fieldKind === 'list' || field.fieldKind === 'map' ? message.get(field).values() : [];
}

const codecs = new WeakMap<DescMessage, Codec>();

/** Turns the messages of one type into bytes and back. */
export class Codec {
  readonly #schema: DescMessage;
  readonly #encodeFlat: ReturnType<typeof flatEncoderOf>;
  readonly #encodeBulk: ReturnType<typeof bulkEncoderOf>;
  readonly #decodeFlat: ReturnType<typeof flatDecoderOf>;
  readonly #required: DescField[];
  /** The fields whose messages have required fields, however deep. */
  readonly #nesting: DescField[];
  readonly #hasUncheckedStrings: boolean;

  private constructor(schema: DescMessage) {
    this.#schema = schema;
    this.#encodeFlat = flatEncoderOf(schema);
    this.#encodeBulk = bulkEncoderOf(schema, (rest) => toBinary(schema, this.messageOf(rest)));
    this.#decodeFlat = flatDecoderOf(schema);
    this.#required = schema.fields.filter(isRequired);
    this.#nesting = schema.fields.filter((field) => field.message && holds(field.message, isRequired));
    this.#hasUncheckedStrings = holds(schema, isUncheckedString);
  }

  static of(schema: DescMessage): Codec {
    if (!codecs.has(schema)) codecs.set(schema, new Codec(schema));
    return codecs.get(schema)!;
  }

  encode(init: MessageInitShape<DescMessage>): Uint8Array {
    return this.#encodeFlat?.(init) ?? this.#encodeBulk?.(init) ?? toBinary(this.#schema, this.messageOf(init));
  }

  /** Throws if a string could not be sent as it is. */
  messageOf(init: MessageInitShape<DescMessage>): Message {
    const message = create(this.#schema, init);
    checkStrings(this.#schema, message);
    return message;
  }

  /** brpc's own JSON differs from the canonical in its names and numbers, which the one parser takes alike. */
  decode(bytes: Buffer, contentType: number): Message {
    const message = contentType === ContentType.protobuf ? this.#fromBinary(bytes) : this.#fromText(bytes, contentType);
    this.#checkRequired(message);
    return message;
  }

  /** Checks, inflates and decodes what a frame holds. */
  open(meta: Meta, message: Buffer, attachment: Buffer, maxFrameBytes: number): Message {
    if (meta.flaw) throw meta.flaw;
    if (attachment.length !== meta.attachmentBytes) {
      throw new Error(`it claims an attachment of ${meta.attachmentBytes} bytes, and has ${message.length} in all`);
    }
    const damaged = damagedPart(meta, message, attachment);
    if (damaged) throw new Error(`its ${damaged} fails its checksum`);
    const bytes = meta.compression ? inflate(meta.compression, message, maxFrameBytes, attachment.length) : message;
    meta.decodedBytes += bytes.length;
    return this.decode(bytes, meta.contentType);
  }

  #fromBinary(bytes: Buffer): Message {
    let message = this.#decodeFlat?.(bytes);
    if (message) return message;
    try {
      message = fromBinary(this.#schema, bytes);
    } catch (error) {
      checkEncodedStrings(this.#schema, bytes);
      throw error;
    }
    if (this.#hasUncheckedStrings) checkEncodedStrings(this.#schema, bytes);
    return message;
  }

  #fromText(bytes: Buffer, contentType: number): Message {
    const isSound = isUtf8(bytes);
    // Half of a surrogate pair stands for each bad byte, so that the JSON parser refuses it by the field's name.
    const text = isSound ? bytes.toString() : bytes.toString().replaceAll('\ufffd', '\ud800');
    let message: Message;
    if (contentType === ContentType.text) message = fromText(this.#schema, text);
    else if (contentType === ContentType.json || contentType === ContentType.brpcJson) {
      message = readJson(this.#schema, text, { ignoreUnknownFields: true });
    } else throw new Error(`its content type, number ${contentType}, is none that we know`);
    checkStrings(this.#schema, message);
    if (!isSound) throw notUtf8('its text');
    return message;
  }

  /** The library checks them only when it encodes. A field that is unset shows its default through the prototype. */
  #checkRequired(message: Message): void {
    for (const { localName, name } of this.#required) {
      if (!Object.hasOwn(message, localName))
        throw new Error(`the required field ${this.#schema.typeName}.${name} is missing`);
    }
    for (const field of this.#nesting) {
      for (const inner of innerMessages(reflect(this.#schema, message), field)) {
        Codec.of(field.message!).#checkRequired((inner as ReflectMessage).message);
      }
    }
  }
}

/** For a call or a reply whose messages go on a stream. */
export const emptyCodec = Codec.of(EmptySchema);
