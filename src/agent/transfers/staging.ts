import { ignore, protocolError, Semaphore, signalOf, type Body, type Deadline } from '../../core/index.js';
import type { Peer, Region, RemoteRegion } from '../../transfer/index.js';
import type { Copy, CopyQueue } from './copies.js';
import { PIECE_BYTES, type Schemas } from './messages.js';
import type { Registry } from './registry.js';

/** So that an initiator which is stopped leaves slots for the others. */
const SLOTS_FOR_A_PEER = 4;
/** Beyond this the oldest is closed, and opened again if it is needed. */
const OPEN_SLOTS_OF_A_PEER = 256;

type Request = Body<Schemas, 'stage'>;

interface Initiator {
  readonly turns: Semaphore;
  /** By token, the oldest first. */
  readonly slots: Map<string, RemoteRegion>;
}

/** The owner's side of transfers to memory that the agent cannot reach. The bytes pass through a slot of the client. */
export class Staging {
  readonly #slots: readonly Region[];
  /** The last to come back is used first, since the processor's cache may still have it. */
  readonly #idle: number[];
  readonly #turns: Semaphore;
  readonly #initiators = new WeakMap<Peer, Initiator>();
  readonly #registry: Registry;
  readonly #copies: CopyQueue;

  constructor(slots: readonly Region[], registry: Registry, copies: CopyQueue) {
    this.#slots = slots;
    this.#idle = [...slots.keys()];
    this.#turns = new Semaphore(slots.length);
    this.#registry = registry;
    this.#copies = copies;
  }

  /** Resolves once the bytes of a write are in the client's own memory, or those of a read with the initiator. */
  async serve(request: Request, from: Peer, deadline: Deadline): Promise<{ bytes?: Uint8Array }> {
    let initiator = this.#initiators.get(from);
    if (!initiator)
      this.#initiators.set(from, (initiator = { turns: new Semaphore(SLOTS_FOR_A_PEER), slots: new Map() }));
    const remote = request.token === undefined ? undefined : await open(request.token, from, initiator, deadline);
    await initiator.turns.acquire(deadline);
    try {
      await this.#turns.acquire(deadline);
      const slot = this.#idle.pop()!;
      return await this.#passThrough(slot, request, remote, deadline).finally(() => {
        this.#idle.push(slot);
        this.#turns.release();
      });
    } finally {
      initiator.turns.release();
    }
  }

  drop(token: string, from: Peer): void {
    const initiator = this.#initiators.get(from);
    if (initiator) close(token, initiator);
  }

  async #passThrough(
    slot: number,
    request: Request,
    remote: RemoteRegion | undefined,
    deadline: Deadline,
  ): Promise<{ bytes?: Uint8Array }> {
    const region = this.#slots[slot]!;
    const { copy, ranges, byteLength } = this.#plan(slot, request);
    if (request.isWrite) {
      const carried = request.bytes.subarray(PIECE_BYTES * request.count);
      if (remote) await remote.readRanges(region, { ranges, signal: signalOf(deadline) });
      else if (carried.length === byteLength) region.view(0, byteLength).set(carried);
      else throw protocolError(`a write of ${byteLength} bytes that carries ${carried.length}`);
    }
    await this.#copies.run(copy, deadline);
    if (request.isWrite) return {};
    if (!remote) return { bytes: Buffer.from(region.view(0, byteLength)) };
    await remote.writeRanges(region, { ranges, signal: signalOf(deadline) });
    return {};
  }

  /** In our slot the pieces lie one after another. */
  #plan(
    slot: number,
    { isWrite, version, count, bytes }: Request,
  ): { copy: Copy; ranges: number[]; byteLength: number } {
    if (bytes.length < PIECE_BYTES * count) throw protocolError(`a list that is too short for ${count} pieces`);
    const listed = new Float64Array(3 * count);
    new Uint8Array(listed.buffer).set(bytes.subarray(0, listed.byteLength));
    let checkedTable: unknown;
    const check = (): void => {
      const { table } = this.#registry;
      if (table === checkedTable) return;
      for (let at = 0; at < listed.length; at += 3) table.find(listed[at + 1]!, listed[at + 2]!, isWrite, version);
      checkedTable = table;
    };
    check();
    const words = new Uint32Array(4 * count);
    const ranges: number[] = [];
    let [byteLength, remoteEnd] = [0, -1];
    for (let piece = 0; piece < count; piece++) {
      const [offset, address, length] = [listed[3 * piece]!, listed[3 * piece + 1]!, listed[3 * piece + 2]!];
      words[2 * piece] = address;
      words[2 * piece + 1] = address / 2 ** 32;
      words[2 * (count + piece)] = length;
      if (offset === remoteEnd) ranges[ranges.length - 1]! += length;
      else ranges.push(byteLength, offset, length);
      byteLength += length;
      remoteEnd = offset + length;
    }
    if (byteLength > this.#slots[slot]!.byteLength) throw protocolError(`${byteLength} bytes for one slot`);
    return { copy: { slot, intoSlot: !isWrite, count, pieces: Buffer.from(words.buffer), check }, ranges, byteLength };
  }
}

async function open(token: string, from: Peer, initiator: Initiator, deadline: Deadline): Promise<RemoteRegion> {
  const { slots } = initiator;
  const known = slots.get(token);
  const remote = known ?? (await from.open(token, { signal: signalOf(deadline) }));
  slots.delete(token);
  slots.set(token, remote);
  if (slots.size > OPEN_SLOTS_OF_A_PEER) close(slots.keys().next().value!, initiator);
  return remote;
}

function close(token: string, { slots }: Initiator): void {
  slots.get(token)?.close({ timeoutMs: Infinity }).catch(ignore);
  slots.delete(token);
}
