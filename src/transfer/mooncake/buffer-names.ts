import type { SegmentBuffer } from './descriptor.js';

/** How long a call waits for a buffer that has gone to be registered again. */
const VACANCY_GRACE_MS = 5000;

interface Slot {
  buffer: SegmentBuffer;
  vacantSinceMs?: number;
  /** All buffers went at once, as in a restart, so whatever comes takes the places in order. */
  takesAnyLength?: boolean;
  isOfEarlierProcess?: boolean;
}

const placeOf = ({ address, byteLength }: SegmentBuffer): string => `${address} ${byteLength}`;
export const isAddress = (name: string): boolean => /^0x[0-9a-f]+$/i.test(name);
const isVacant = ({ vacantSinceMs }: Slot): boolean => vacantSinceMs !== undefined;

function popVacant(slots: Slot[] = []): Slot | undefined {
  while (slots.length > 0 && !isVacant(slots.at(-1)!)) slots.pop();
  return slots.pop();
}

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
      const survivor = slot.isOfEarlierProcess ? undefined : newcomers.get(placeOf(slot.buffer));
      if (survivor) {
        this.#fill(slot, survivor);
        newcomers.delete(placeOf(survivor));
      } else slot.vacantSinceMs ??= performance.now();
    }
    const vacant = this.#slots.filter(isVacant).reverse();
    if (vacant.length === this.#slots.length) vacant.forEach((slot) => (slot.takesAnyLength = true));
    const forAnyLength = vacant.filter(({ takesAnyLength }) => takesAnyLength);
    const byLength = new Map(vacant.map(({ buffer }): [number, Slot[]] => [buffer.byteLength, []]));
    for (const slot of vacant) byLength.get(slot.buffer.byteLength)!.push(slot);
    for (const buffer of newcomers.values()) {
      const slot = popVacant(byLength.get(buffer.byteLength)) ?? popVacant(forAnyLength);
      if (slot) this.#fill(slot, buffer);
      else this.#slots.push({ buffer });
    }
  }

  /** Another process has the segment. A buffer that it has at an old one's address need not be that one's like. */
  noteRestart(): void {
    for (const slot of this.#slots) slot.isOfEarlierProcess = true;
  }

  names(): string[] {
    return this.#slots.flatMap(({ vacantSinceMs }, index) => (vacantSinceMs === undefined ? [String(index)] : []));
  }

  find(name: string): SegmentBuffer | undefined {
    if (isAddress(name)) return this.#byAddress.get(BigInt(name));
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
    Object.assign(slot, { buffer, vacantSinceMs: undefined, takesAnyLength: false, isOfEarlierProcess: false });
  }
}
