import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { FarlaneError } from 'farlane';
import { formatAddress, parseAddress } from '#src/core/address.js';
import { errorCodes } from '#src/core/errors.js';
import {
  decodeCount,
  encodeCount,
  encodeFrame,
  encodeJson,
  FrameDecoder,
  MAGIC,
  type Frame,
} from '#src/core/control/frames.js';
import { requestSchemas } from '#src/transfer/connect/messages.js';
import { check, decodeJson, fromWireError, toWireError, wireError } from '#src/core/control/schema.js';
import { withCode } from '../support/errors.js';
import { settings } from '../support/properties.js';

const MAX_BODY_BYTES = 30;
const bytesUpTo = (maxLength: number) => fc.uint8Array({ maxLength, size: 'max' }).map((bytes) => Buffer.from(bytes));
const frameLists = fc.array(
  fc.record({ kind: fc.nat(255), body: bytesUpTo(MAX_BODY_BYTES) }, { noNullPrototype: true }),
);
const chunkSizes = fc.array(fc.integer({ min: 1, max: 50 }), { minLength: 1 });
const streamOf = (frames: Frame[]) =>
  Buffer.concat([MAGIC, ...frames.map(({ kind, body }) => encodeFrame(kind, body))]);

function decodeInto(frames: Frame[], stream: Buffer, sizes: number[]): Frame[] {
  const decoder = new FrameDecoder(MAX_BODY_BYTES);
  for (let at = 0, turn = 0; at < stream.length; turn++) {
    decoder.push(stream.subarray(at, (at += sizes[turn % sizes.length]!)));
    // Chunks may also pile up between reads.
    if (turn % 3 === 1 && at < stream.length) continue;
    for (let frame; (frame = decoder.next());) frames.push(frame);
  }
  return frames;
}

test('frames come out whole however the stream is split, and a cut stream gives only the whole ones', () => {
  const property = fc.property(frameLists, chunkSizes, fc.nat(), (frames, sizes, cut) => {
    const stream = streamOf(frames);
    assert.deepEqual(decodeInto([], stream, sizes), frames);
    const length = cut % stream.length;
    const whole = frames.filter((_, index) => streamOf(frames.slice(0, index + 1)).length <= length);
    assert.deepEqual(decodeInto([], stream.subarray(0, length), sizes), whole);
  });
  fc.assert(property, settings);
});

test('a frame over the limit is refused at its head, after the frames before it', () => {
  const lengths = fc.integer({ min: MAX_BODY_BYTES + 1, max: 2 ** 32 - 1 });
  const property = fc.property(frameLists, chunkSizes, lengths, (frames, sizes, length) => {
    const stream = Buffer.concat([streamOf(frames), encodeCount(length).subarray(0, 5)]);
    const decoded: Frame[] = [];
    assert.throws(() => decodeInto(decoded, stream, sizes), withCode('PROTOCOL_ERROR'));
    assert.deepEqual(decoded, frames);
  });
  fc.assert(property, settings);
});

test('another protocol is refused at its first wrong byte', () => {
  const property = fc.property(fc.nat(7), fc.integer({ min: 1, max: 255 }), chunkSizes, (index, flip, sizes) => {
    const stream = Buffer.of(...MAGIC.subarray(0, index), MAGIC[index]! ^ flip);
    assert.throws(() => decodeInto([], stream, sizes), withCode('PROTOCOL_ERROR'));
  });
  fc.assert(property, settings);
});

test('a count survives the wire, and has exactly 8 bytes', () => {
  const property = fc.property(fc.maxSafeNat(), bytesUpTo(20), (count, other) => {
    assert.equal(decodeCount(encodeCount(count)), count);
    if (other.length !== 8) assert.throws(() => decodeCount(other), withCode('PROTOCOL_ERROR'));
  });
  fc.assert(property, settings);
});

test('any body of any message either passes its schema for good or is a protocol error', () => {
  const schemas = fc.constantFrom(...Object.values(requestSchemas).flat());
  const property = fc.property(schemas, fc.oneof(fc.jsonValue().map(encodeJson), bytesUpTo(40)), (schema, body) => {
    let value: unknown;
    try {
      value = decodeJson<unknown>(schema, body, 'message');
    } catch (error) {
      return withCode('PROTOCOL_ERROR')(error);
    }
    assert.deepEqual(decodeJson<unknown>(schema, encodeJson(value), 'message'), value);
    return true;
  });
  fc.assert(property, { ...settings, numRuns: 2000 });
});

test('a descriptor loses unknown fields, and its numbers must be whole and exact', () => {
  const [, schema] = requestSchemas.lookup;
  const numbers = fc.oneof(fc.maxSafeInteger(), fc.double(), fc.constantFrom(2 ** 53 - 1, 2 ** 53), fc.jsonValue());
  const property = fc.property(numbers, fc.dictionary(fc.string(), fc.jsonValue()), (byteLength, unknownFields) => {
    const descriptor = { exposureId: 1, byteLength, access: 'read-write', memoryKind: 'allocated' };
    const decode = () => check(schema, { ...unknownFields, ...descriptor }, 'reply');
    if (Number.isSafeInteger(byteLength) && Number(byteLength) >= 0) assert.deepEqual(decode(), descriptor);
    else assert.throws(decode, withCode('PROTOCOL_ERROR'));
  });
  fc.assert(property, settings);
});

test('any error fits the wire, keeps its code, and arrives with no escape character', () => {
  const texts = fc.string({ unit: fc.constantFrom('a', '"', '\x1b', '\0', 'é', '😀'), maxLength: 1500, size: 'max' });
  const property = fc.property(fc.constantFrom(...errorCodes), texts, texts, (code, message, hint) => {
    const body = encodeJson(toWireError(new FarlaneError(code, message, { hint })));
    const error = fromWireError(decodeJson(wireError, body, 'error'), 'the peer');
    assert.equal(error.code, code);
    assert.ok(!`${error.message}${error.hint}`.includes('\x1b'));
  });
  fc.assert(property, { ...settings, numRuns: 50 });
});

test('an address survives formatting, if its port has 16 bits', () => {
  const hosts = fc.oneof(fc.ipV4(), fc.ipV6(), fc.domain(), fc.constant(''));
  const ports = fc.oneof(fc.nat(70_000), fc.constantFrom(65_535, 65_536));
  const property = fc.property(hosts, ports, (host, port) => {
    const parse = () => parseAddress('address', formatAddress({ host, port }));
    if (port <= 65_535) assert.deepEqual(parse(), { host, port });
    else assert.throws(parse, withCode('INVALID_ARGUMENT'));
  });
  fc.assert(property, settings);
});

test('any other text is an invalid argument, or an address that means the same when formatted', () => {
  const texts = fc.string({ unit: fc.constantFrom('[', ']', ':', '::1', '7', 'a', '.', ' ', '/', '\n'), maxLength: 6 });
  const property = fc.property(texts, (text) => {
    let address;
    try {
      address = parseAddress('address', text, 7000);
    } catch (error) {
      return withCode('INVALID_ARGUMENT')(error);
    }
    assert.deepEqual(parseAddress('address', formatAddress(address)), address);
    return !/[\s/[\]]/.test(address.host);
  });
  fc.assert(property, { ...settings, numRuns: 2000 });
});
