import { isDeepStrictEqual } from 'node:util';
import {
  FarlaneError,
  hasCode,
  isRefusedDial,
  printable,
  SharedWork,
  within,
  type Deadline,
} from '../../core/index.js';
import { SILENCE_LIMIT_MS } from '../../metadata/index.js';
import type { RegionDescriptor } from '../connect/messages.js';
import type { Binding, Bindings } from '../peer/bindings.js';
import { BufferNames, isAddress } from './buffer-names.js';
import type { SegmentBuffer } from './descriptor.js';
import type { LocatedSegment, Locator } from './locator.js';
import { StaleBuffers } from './stale-buffers.js';

/** Enough to get past one silent endpoint of the service. Several would use up the time of a whole exchange. */
const STORE_LIMIT_MS = SILENCE_LIMIT_MS + 1000;

export interface SegmentHost {
  bindings: Bindings;
  locator: Locator;
  /** Finds a peer that is known only by the name in its notifications. */
  findByName(name: string, deadline: Deadline): Promise<LocatedSegment | undefined>;
  /** Bounds one exchange, and ends it when the link ends. */
  within<Result>(work: (deadline: Deadline) => Promise<Result>): Promise<Result>;
  onLocated(located: LocatedSegment): void;
  /** The process that our lanes lead to may be gone. */
  onReplaced(): void;
}

const processOf = ({ address, segment, startRevision }: LocatedSegment): unknown => [
  address,
  segment.dataPort,
  startRevision,
];

/** What we know of a Mooncake peer's segment. The peer never tells us of a change, so each failure is cause to ask. */
export class PeerSegment {
  readonly names = new BufferNames();
  located: LocatedSegment | undefined;
  readonly #target: string;
  readonly #host: SegmentHost;
  readonly #bound = new Map<RegionDescriptor, { binding: Binding; buffer: SegmentBuffer }>();
  readonly #fetches = new SharedWork<void, void>();
  readonly #staleBuffers = new StaleBuffers();
  #lastExposureId = 0;
  #invalidationCount = 1;
  #validatedCount = 0;

  constructor(target: string, host: SegmentHost) {
    this.#target = target;
    this.#host = host;
  }

  invalidate(): void {
    this.#invalidationCount++;
  }

  /** Resolves once a fetch has ended that began after it was last invalidated. */
  async revalidate(): Promise<void> {
    for (const count = this.#invalidationCount; this.#validatedCount < count;) {
      await this.#fetches.run(undefined, () => this.#host.within((deadline) => this.#fetch(deadline)));
    }
  }

  noteAbsent(): void {
    this.invalidate();
    this.#forgetProcess();
  }

  adopt(located: LocatedSegment, validatedCount = this.#invalidationCount): void {
    const earlier = this.located;
    this.#host.onLocated(located);
    this.located = located;
    this.#validatedCount = validatedCount;
    const hasRestarted = earlier && !isDeepStrictEqual(processOf(earlier), processOf(located));
    if (hasRestarted) this.names.noteRestart();
    this.names.update(this.#staleBuffers.liveBuffersOf(located));
    if (hasRestarted || (earlier && !isDeepStrictEqual(earlier.segment.devices, located.segment.devices)))
      this.#forgetProcess();
    this.#retire(({ name }, buffer) => !isDeepStrictEqual(buffer, this.names.find(name)));
  }

  bind(name: string): Binding | undefined {
    if (!isAddress(name) && this.#staleBuffers.areUnknown) {
      const message = `the Mooncake segment ${printable(this.#target)} also lists the buffers of a killed process, and etcd has compacted the history that tells which`;
      throw new FarlaneError('UNSUPPORTED', message, {
        hint: "Ask for a buffer by its address ('0x7f…'), or stop that process in order and start it again.",
      });
    }
    const known = this.#host.bindings.known(name);
    const buffer = this.names.find(name);
    if (known || !buffer) return known;
    const { byteLength } = buffer;
    const descriptor = {
      exposureId: ++this.#lastExposureId,
      byteLength,
      access: 'read-write',
      memoryKind: 'borrowed',
    } as const;
    const binding = this.#host.bindings.add(name, descriptor);
    this.#bound.set(descriptor, { binding, buffer });
    return binding;
  }

  bufferOf(descriptor: RegionDescriptor): SegmentBuffer {
    const bound = this.#bound.get(descriptor);
    if (!bound) throw new FarlaneError('REGION_GONE', 'the peer no longer lists the buffer');
    return bound.buffer;
  }

  async #fetch(deadline: Deadline): Promise<void> {
    const count = this.#invalidationCount;
    const located = await this.#look(deadline);
    deadline.throwIfExpired();
    if (located) return this.adopt(located, count);
    this.#staleBuffers.clear();
    this.#forgetProcess();
    throw new FarlaneError('PEER_UNREACHABLE', `there is no Mooncake segment ${printable(this.#target)} now`);
  }

  async #look(deadline: Deadline): Promise<LocatedSegment | undefined> {
    const { locator } = this.#host;
    const known = this.located;
    try {
      if (!known) return await this.#host.findByName(this.#target, deadline);
      return await (known.isFromStore ? this.#lookInStore(deadline) : locator.at(known.address, deadline));
    } catch (error) {
      // While the service is down, the peer is most likely where it was.
      if (known?.isFromStore && !deadline.expired && !hasCode(error, 'PROTOCOL_ERROR')) return known;
      if (isRefusedDial(error)) this.#forgetProcess();
      throw error;
    }
  }

  #lookInStore(deadline: Deadline): Promise<LocatedSegment | undefined> {
    return within(deadline, 'looking the segment up', STORE_LIMIT_MS, (brief) =>
      this.#host.locator.inStore(this.#target, brief),
    );
  }

  #forgetProcess(): void {
    this.#retire(() => true);
    this.#host.onReplaced();
  }

  #retire(isOutdated: (binding: Binding, buffer: SegmentBuffer) => boolean): void {
    for (const [descriptor, { binding, buffer }] of this.#bound) {
      if (!binding.isStale && !isOutdated(binding, buffer)) continue;
      this.#bound.delete(descriptor);
      void this.#host.bindings.retire(binding);
    }
  }
}
