import { isUint8Array } from 'node:util/types';
import {
  checkPayload,
  checkRange,
  FarlaneError,
  invalid,
  oneOf,
  optional,
  OptionNames,
  wholeNumber,
  wholeNumberOr,
} from '../core/index.js';
import { Opcode, rdmaError, type Device, type Segment } from '../rdma/index.js';
import { Region, Span, type RemoteMemory } from './region.js';
import type { Request } from './sender.js';

/** A list is gathered from, or scattered to, in its order. */
export type Local = Region | Span | readonly (Region | Span)[];

/** Bytes and text are copied, so they can be reused at once. */
export type Payload = Local | Uint8Array | string;

export type Operation =
  | { op: 'read'; local: Local; remote: RemoteMemory; remoteOffset?: number }
  | { op: 'write'; local: Local; remote: RemoteMemory; remoteOffset?: number; immediate?: number }
  | { op: 'send'; message: Payload; immediate?: number }
  | { op: 'compareAndSwap'; remote: RemoteMemory; remoteOffset?: number; expected: bigint; replacement: bigint }
  | { op: 'fetchAndAdd'; remote: RemoteMemory; remoteOffset?: number; addend: bigint };

/** What the operations of one queue pair are checked against. A request that the card refuses would break it. */
export interface Bounds {
  device: Device;
  segments: number;
  messageBytes: number;
}

/** What every card takes in one request. */
const MAX_REQUEST_BYTES = 2 ** 30;
const ATOMIC_BYTES = 8;

const fieldsByOp = {
  read: OptionNames.of<Operation & { op: 'read' }>()(['op', 'local', 'remote', 'remoteOffset']),
  write: OptionNames.of<Operation & { op: 'write' }>()(['op', 'local', 'remote', 'remoteOffset', 'immediate']),
  send: OptionNames.of<Operation & { op: 'send' }>()(['op', 'message', 'immediate']),
  compareAndSwap: OptionNames.of<Operation & { op: 'compareAndSwap' }>()([
    'op',
    'remote',
    'remoteOffset',
    'expected',
    'replacement',
  ]),
  fetchAndAdd: OptionNames.of<Operation & { op: 'fetchAndAdd' }>()(['op', 'remote', 'remoteOffset', 'addend']),
};
const ops = Object.keys(fieldsByOp) as Operation['op'][];

const totalBytes = (segments: Segment[]): number => segments.reduce((total, { byteLength }) => total + byteLength, 0);

function limited(what: string, count: number, limit: number, hint?: string): void {
  if (count > limit)
    throw new FarlaneError('LIMIT_EXCEEDED', `${count} ${what} are over the limit of ${limit}`, { hint });
}

function readLocal(local: unknown, { device }: Bounds, maxSegments: number): Segment[] {
  const segments = (Array.isArray(local) ? local : [local]).map((part: unknown) => {
    const segment = Span.segmentOf(part) ?? Region.segmentOf(part);
    if (!segment) throw invalid('local memory', 'a region, a span or a list of them', part);
    segment.memory.checkOpen();
    if (segment.memory.owner !== device)
      throw new FarlaneError('INVALID_ARGUMENT', 'the region belongs to another adapter');
    return segment;
  });
  limited('parts in one request', segments.length, maxSegments, 'Raise `maxSegments`, as far as the device allows.');
  limited('bytes in one request', totalBytes(segments), MAX_REQUEST_BYTES);
  return segments;
}

function readRemote(
  operation: Exclude<Operation, { op: 'send' }>,
  length: number,
): Pick<Request, 'remoteAddress' | 'remoteKey'> {
  const { op, remote } = operation;
  if (typeof remote !== 'object' || remote === null) throw invalid('remote', 'what connection.region() gives', remote);
  const offset = wholeNumberOr(0, 'remoteOffset', operation.remoteOffset);
  checkRange('the remote region', offset, length, wholeNumber('remote.byteLength', remote.byteLength));
  if (op === 'write' ? remote.access !== 'read-write' : op !== 'read' && !remote.atomics) {
    const hint = `Its owner must give it \`${op === 'write' ? "access: 'read-write'" : 'atomics: true'}\`.`;
    throw new FarlaneError('ACCESS_DENIED', `the remote region does not allow ${op}`, { hint });
  }
  const remoteAddress = wholeNumber('remote.address', remote.address, 0, Number.MAX_SAFE_INTEGER - offset) + offset;
  return { remoteAddress, remoteKey: wholeNumber('remote.key', remote.key, 0, 2 ** 32 - 1) };
}

function readAtomic(
  operation: Extract<Operation, { op: 'compareAndSwap' | 'fetchAndAdd' }>,
  { device }: Bounds,
): Request {
  if (!device.limits.hasAtomics) throw rdmaError('UNSUPPORTED', `${device.name} has no atomics`, 'feature-unsupported');
  const target = readRemote(operation, ATOMIC_BYTES);
  if (target.remoteAddress! % ATOMIC_BYTES !== 0) {
    throw invalid('remoteOffset', `such that the address is a multiple of ${ATOMIC_BYTES}`, operation.remoteOffset);
  }
  const operand = (name: string, value: unknown): bigint => {
    if (typeof value === 'bigint' && value >= -(2n ** 63n) && value < 2n ** 64n) return BigInt.asUintN(64, value);
    throw invalid(name, 'a bigint of 64 bits', value);
  };
  const operands: Request['operands'] =
    operation.op === 'fetchAndAdd'
      ? [operand('addend', operation.addend), 0n]
      : [operand('expected', operation.expected), operand('replacement', operation.replacement)];
  return { opcode: Opcode[operation.op], segments: [], operands, ...target };
}

const readImmediate = (value: unknown): number | undefined =>
  optional(value, (immediate) => wholeNumber('immediate', immediate, 0, 2 ** 32 - 1));

export function readSend(message: unknown, immediateValue: unknown, bounds: Bounds): Request {
  const immediate = readImmediate(immediateValue);
  const opcode = immediate === undefined ? Opcode.send : Opcode.sendWithImmediate;
  const isCopied = typeof message === 'string' || isUint8Array(message);
  if (isCopied) checkPayload('the message', message);
  const segments = isCopied ? [] : readLocal(message, bounds, bounds.segments);
  const hint = 'On a connection, raise `maxMessageBytes` on both sides, or write the bytes to a region.';
  limited(
    'bytes in one message',
    isCopied ? Buffer.byteLength(message) : totalBytes(segments),
    bounds.messageBytes,
    hint,
  );
  return { opcode, segments, immediate, payload: isCopied ? Buffer.from(message) : undefined };
}

export function readOperation(operation: Operation, bounds: Bounds): Request {
  fieldsByOp[oneOf('op', (operation as Operation | undefined)?.op, ops)].check(operation);
  switch (operation.op) {
    case 'send':
      return readSend(operation.message, operation.immediate, bounds);
    case 'read': {
      // Some cards say 0 where the limit is the same as for writes.
      const segments = readLocal(
        operation.local,
        bounds,
        Math.min(bounds.segments, bounds.device.limits.maxReadSegments || Infinity),
      );
      if (!segments.every(({ registration }) => registration.takesReads)) {
        throw new FarlaneError('UNSUPPORTED', 'on iWARP a read cannot land in a region that is published read-only');
      }
      return { opcode: Opcode.read, segments, ...readRemote(operation, totalBytes(segments)) };
    }
    case 'write': {
      const segments = readLocal(operation.local, bounds, bounds.segments);
      const immediate = readImmediate(operation.immediate);
      const opcode = immediate === undefined ? Opcode.write : Opcode.writeWithImmediate;
      return { opcode, segments, immediate, ...readRemote(operation, totalBytes(segments)) };
    }
    default:
      return readAtomic(operation, bounds);
  }
}
