import type { SegmentBuffer } from './descriptor.js';

/** How long a call waits for a buffer that has gone to be registered again. */
export const VACANCY_GRACE_MS = 5000;

interface Slot {
  buffer: SegmentBuffer;
  vacantSinceMs?: number;
  /** All buffers went at once, as in a restart, so whatever comes takes the places in order. */
  takesAnyLength?: boolean;
}

const placeOf = ({ address, byteLength }: SegmentBuffer): string => `${address} ${byteLength}`;

/**
 * Mooncake's buffers have no names, so they go by position, and by their first address. Positions in its list shift
 * when a buffer goes, and ours must not: a buffer keeps its name, and a vacant name goes to one of the same length.
 */
export class BufferNames {
  readonly #slots: Slot[] = [];
  #byAddress = new Map<bigint, SegmentBuffer>();

  update(buffers: SegmentBuffer[]): void {
    this.#byAddress = new Map(buffers.map((buffer) => [buffer.address, buffer]));
    const newcomers = new Map(buffers.map((buffer) => [placeOf(buffer), buffer]));
    for (const slot of this.#slots) {
      const survivor = newcomers.get(placeOf(slot.buffer));
      if (survivor) this.#fill(slot, survivor);
      else slot.vacantSinceMs ??= performance.now();
      newcomers.delete(placeOf(slot.buffer));
    }
    const vacant = new Set(this.#slots.filter(({ vacantSinceMs }) => vacantSinceMs !== undefined));
    if (vacant.size === this.#slots.length) vacant.forEach((slot) => (slot.takesAnyLength = true));
    for (const buffer of newcomers.values()) {
      const open = [...vacant];
      const slot =
        open.find((each) => each.buffer.byteLength === buffer.byteLength) ?? open.find((each) => each.takesAnyLength);
      if (slot && vacant.delete(slot)) this.#fill(slot, buffer);
      else this.#slots.push({ buffer });
    }
  }

  names(): string[] {
    return this.#slots.flatMap(({ vacantSinceMs }, index) => (vacantSinceMs === undefined ? [String(index)] : []));
  }

  find(name: string): SegmentBuffer | undefined {
    if (/^0x[0-9a-f]+$/i.test(name)) return this.#byAddress.get(BigInt(name));
    const slot = this.#slotOf(name);
    return slot?.vacantSinceMs === undefined ? slot?.buffer : undefined;
  }

  isExpectedBack(name: string): boolean {
    return performance.now() - (this.#slotOf(name)?.vacantSinceMs ?? -Infinity) < VACANCY_GRACE_MS;
  }

  #slotOf(name: string): Slot | undefined {
    return /^(0|[1-9]\d*)$/.test(name) ? this.#slots[Number(name)] : undefined;
  }

  #fill(slot: Slot, buffer: SegmentBuffer): void {
    Object.assign(slot, { buffer, vacantSinceMs: undefined, takesAnyLength: false });
  }
}
