import { Backoff, FarlaneError, finishAll, hasCode, type Memory } from '../core/index.js';
import type { Device } from './device.js';
import { Registration, WHOLE_BYTES, type Place } from './registration.js';

/** A card refuses only after the memory has been pinned, which is slow. So it is asked again ever less often. */
const FIRST_PAUSE_MS = 5000;
const LONGEST_PAUSE_MS = 600_000;
/** So that the keys of all devices fit one message. */
export const MAX_PIECES = 4096;

export interface RegistrationTerms {
  access: number;
  place?: Place;
  /** By default the memory is one piece. */
  pieceBytes?: number;
  /** The only devices to use, until they all refuse or `widen` is called. By default all. */
  preferred?: Device[];
  /** Whether it is worth pinning memory for the device now. */
  isUsable: (device: Device) => boolean;
}

interface Attempt {
  /** Never rejects. */
  running?: Promise<void>;
  failure?: FarlaneError;
  retryAtMs: number;
  readonly pauses: Backoff;
}

/** The largest power of two that all the devices can register, or the whole if it fits. */
export function pieceBytesFor(devices: Device[], byteLength: number): number {
  const largest = Math.min(...devices.map(({ limits }) => limits.maxRegionBytes || Infinity));
  if (byteLength <= largest) return WHOLE_BYTES;
  const pieceBytes = 2 ** (largest.toString(2).length - 1);
  return byteLength > MAX_PIECES * pieceBytes ? WHOLE_BYTES : pieceBytes;
}

/** One memory, registered with each of some devices when first asked for. A device that refuses is left out. */
export class Registrations {
  /** By device slot. */
  readonly list: (Registration | undefined)[] = [];
  /** A bit for each device slot that has it. */
  slots = 0;
  readonly pieceBytes: number;
  readonly #devices: Device[];
  readonly #memory: Memory;
  readonly #terms: RegistrationTerms;
  readonly #attempts = new Map<Device, Attempt>();
  #chosen: Device[];
  #closing: Promise<void> | undefined;

  constructor(devices: Device[], memory: Memory, terms: RegistrationTerms) {
    this.#devices = devices;
    this.#chosen = terms.preferred ?? devices;
    this.#memory = memory;
    this.#terms = terms;
    this.pieceBytes = terms.pieceBytes ?? WHOLE_BYTES;
  }

  /** Why a device has been left out, if one has. */
  get refusal(): FarlaneError | undefined {
    for (const [{ lost }, { failure }] of this.#attempts) if (failure && !lost) return failure;
    return undefined;
  }

  /** The same on every device. */
  get address(): number | undefined {
    return this.list.find(Boolean)?.address;
  }

  /**
   * Registers with every usable device, and rejects if then none has it. One that has refused before is asked again
   * when its pause is over, or with `insist` at once. Without `waitsForRetries` that goes on in the background.
   */
  async ensure(insist: boolean, waitsForRetries = insist): Promise<void> {
    const missing = this.#chosen.filter((device) => !this.list[device.slot] && this.#terms.isUsable(device));
    const attempts = missing.map((device) => this.#begin(device, insist));
    await Promise.all(attempts.flatMap(({ running, failure }) => (failure && !waitsForRetries ? [] : (running ?? []))));
    if (this.slots !== 0) return;
    if (this.widen()) return this.ensure(false, waitsForRetries);
    throw this.refusal ?? this.#unavailable('no RDMA port is active');
  }

  /** For when the preferred devices have no path to a peer. Returns whether that adds any. */
  widen(): boolean {
    const addsDevices = this.#chosen.length < this.#devices.length;
    this.#chosen = this.#devices;
    return addsDevices;
  }

  /** With that device, whatever the state of its ports. */
  async on(slot: number, insist: boolean): Promise<Registration> {
    const device = this.#devices.find((each) => each.slot === slot && !each.lost);
    const attempt = device && !this.list[slot] ? this.#begin(device, insist) : undefined;
    await attempt?.running;
    if (device && this.list[slot]) return this.list[slot];
    throw attempt?.failure ?? this.#unavailable(`there is no working device in slot ${slot}`);
  }

  /** Registers in the background with those of the slots, given as bits, whose turn it is. */
  extendTo(slots: number): void {
    if ((slots & ~this.slots) === 0) return;
    for (const device of this.#chosen) {
      if (slots & ~this.slots & (1 << device.slot)) this.#begin(device, false);
    }
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#closeAll());
  }

  async #closeAll(): Promise<void> {
    await Promise.all([...this.#attempts.values()].flatMap(({ running }) => running ?? []));
    await finishAll(this.list.flatMap((registration) => registration?.close() ?? []));
  }

  #begin(device: Device, insist: boolean): Attempt {
    let attempt = this.#attempts.get(device);
    if (!attempt) {
      attempt = { retryAtMs: 0, pauses: new Backoff(FIRST_PAUSE_MS, LONGEST_PAUSE_MS) };
      this.#attempts.set(device, attempt);
    }
    if (!this.#closing && (insist || performance.now() >= attempt.retryAtMs)) {
      attempt.running ??= this.#register(device, attempt);
    }
    return attempt;
  }

  async #register(device: Device, attempt: Attempt): Promise<void> {
    const { access, place } = this.#terms;
    try {
      this.list[device.slot] = await Registration.create(device, this.#memory, access, place, this.pieceBytes);
      this.slots |= 1 << device.slot;
      attempt.failure = undefined;
    } catch (error) {
      attempt.failure = asFinal(error as FarlaneError);
      attempt.retryAtMs = performance.now() + attempt.pauses.nextMs();
    }
    attempt.running = undefined;
  }

  #unavailable(reason: string): FarlaneError {
    if (this.#closing) return new FarlaneError('CLOSED', 'the region is closed');
    return new FarlaneError('PEER_UNREACHABLE', `cannot register ${this.#memory.byteLength} bytes: ${reason}`);
  }
}

/** A card that will not take the memory will not take it a moment later either, so no call should wait for that. */
function asFinal(error: FarlaneError): FarlaneError {
  if (!hasCode(error, 'SYSTEM_ERROR')) return error;
  return new FarlaneError('UNSUPPORTED', error.message, { hint: "dmesg may have the driver's reason.", cause: error });
}
