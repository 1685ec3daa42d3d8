import { create, fromBinary, toBinary } from '@bufbuild/protobuf';
import type { DescField, DescMessage, Message, MessageInitShape } from '@bufbuild/protobuf';
import { reflect, type ReflectMessage } from '@bufbuild/protobuf/reflect';
import { fromText } from '@bufbuild/protobuf/txtpb';
import { FeatureSet_FieldPresence } from '@bufbuild/protobuf/wkt';
import { damagedPart } from './checksum.js';
import { inflate } from './compression.js';
import { flatEncoderOf } from './flat-encoder.js';
import { readJson } from './json.js';
import type { Meta } from './meta.js';

export const ContentType = { protobuf: 0, brpcJson: 1, json: 2, text: 3 } as const;

const isRequired = (field: DescField): boolean => field.presence === FeatureSet_FieldPresence.LEGACY_REQUIRED;

function holdsRequired(schema: DescMessage, seen = new Set<DescMessage>()): boolean {
  if (seen.has(schema)) return false;
  seen.add(schema);
  return schema.fields.some((field) => isRequired(field) || (field.message && holdsRequired(field.message, seen)));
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
  readonly #required: DescField[];
  /** The fields whose messages have required fields, however deep. */
  readonly #nesting: DescField[];

  private constructor(schema: DescMessage) {
    this.#schema = schema;
    this.#encodeFlat = flatEncoderOf(schema);
    this.#required = schema.fields.filter(isRequired);
    this.#nesting = schema.fields.filter((field) => field.message && holdsRequired(field.message));
  }

  static of(schema: DescMessage): Codec {
    if (!codecs.has(schema)) codecs.set(schema, new Codec(schema));
    return codecs.get(schema)!;
  }

  encode(init: MessageInitShape<DescMessage>): Uint8Array {
    return this.#encodeFlat?.(init) ?? toBinary(this.#schema, create(this.#schema, init));
  }

  /** brpc's own JSON differs from the canonical in its names and numbers, which the one parser takes alike. */
  decode(bytes: Buffer, contentType: number): Message {
    let message: Message;
    if (contentType === ContentType.protobuf) message = fromBinary(this.#schema, bytes);
    else if (contentType === ContentType.text) message = fromText(this.#schema, bytes.toString());
    else if (contentType === ContentType.json || contentType === ContentType.brpcJson) {
      message = readJson(this.#schema, bytes.toString(), { ignoreUnknownFields: true });
    } else throw new Error(`its content type, number ${contentType}, is none that we know`);
    this.#checkRequired(message);
    return message;
  }

  /** Checks, inflates and decodes what a frame holds. A `PROTOCOL_ERROR` must end the connection. */
  open(meta: Meta, message: Buffer, attachment: Buffer, maxFrameBytes: number): Message {
    if (attachment.length !== meta.attachmentBytes) {
      throw new Error(`it claims an attachment of ${meta.attachmentBytes} bytes, and has ${message.length} in all`);
    }
    const damaged = damagedPart(meta, message, attachment);
    if (damaged) throw new Error(`its ${damaged} fails its checksum`);
    const bytes = meta.compression ? inflate(meta.compression, message, maxFrameBytes - attachment.length) : message;
    meta.decodedBytes += bytes.length;
    return this.decode(bytes, meta.contentType);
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
