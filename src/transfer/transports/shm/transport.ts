import {
  addon,
  attempt,
  errnoName,
  FarlaneError,
  ignore,
  inContext,
  protocolError,
  systemError,
  type Deadline,
  type Handle,
  type Memory,
} from '../../../core/index.js';
import type { RegionDescriptor, ReplyOf } from '../../connect/messages.js';
import type { Exposure } from '../../exposures.js';
import { LaneSet } from '../lane-set.js';
import { createRoute, type LinkContext, type Route, type TransportDriver, type TransportLink } from '../transport.js';
import { Board, slotsIn } from './board.js';
import { GATE_BYTES, ShmExporter, socketPath, Tag } from './exporter.js';

/** More threads than this gain little: memory is the limit. */
const MAX_COPYING_THREADS = 4;

const MAPPABLE_KINDS = ['allocated', 'file'] as const;
/** How long a region stays mapped after its last grant, so that the next one finds its pages mapped already. */
const GRANT_LINGER_MS = 5000;
const MAX_LINGERING_REGIONS = 256;

export class ShmDriver implements TransportDriver {
  readonly name = 'shm';
  readonly #board = new Board();
  readonly #exporters = new Set<ShmExporter>();
  /** By the memory of a region: the writes that were under way when their exposure was revoked. */
  readonly #stragglers = new WeakMap<Memory, { exporter: ShmExporter; exposureId: number }[]>();

  admit({ id, memory }: Exposure): void {
    if (memory.kind !== 'borrowed') this.#board.post(id);
  }

  revoke(exposure: Exposure): void {
    const { id, access, grant, memory } = exposure;
    this.#board.remove(id);
    if (access === 'read-only') return;
    const writers = [...this.#exporters].filter((exporter) => exporter.mayHold(exposure) && exporter.isWriting(id));
    if (writers.length === 0) return;
    const whole = grant?.whole ?? memory;
    const earlier = this.#stragglers.get(whole)?.filter(({ exporter, exposureId }) => exporter.isWriting(exposureId));
    this.#stragglers.set(whole, [...(earlier ?? []), ...writers.map((exporter) => ({ exporter, exposureId: id }))]);
  }

  async awaitLastWrite(memory: Memory, wantedId: number | undefined, deadline: Deadline): Promise<void> {
    for (const { exporter, exposureId } of this.#stragglers.get(memory) ?? []) {
      if ((wantedId ?? exposureId) === exposureId) await exporter.awaitLastWrite(deadline, exposureId);
    }
  }

  attach(context: LinkContext): ShmLink {
    return new ShmLink(context, new ShmExporter(context, this.#board, this.#exporters));
  }

  close(): Promise<void> {
    return this.#board.close();
  }
}

/** A peer's region in this process, for as long as some route uses it. */
interface Mapping {
  readonly handle: Handle<'memory'>;
  /** Only for the mapping that the grants of a region share. */
  readonly key: string | undefined;
  routeCount: number;
  lingerTimer?: NodeJS.Timeout;
}

/** Unmapping a large region takes long, so it is done off the event loop. */
function unmap({ handle }: Mapping): void {
  addon
    .discardMemory(handle)
    .finally(() => addon.release(handle))
    .catch(ignore);
}

/** A file that is too short, or is not the one that was asked for, would be no better at the next try. */
function mapOrExplain(byteLength: number, map: () => Handle<'memory'>): Handle<'memory'> {
  try {
    return map();
  } catch (error) {
    const context = `cannot map ${byteLength} bytes`;
    const isWrongFile = ['EINVAL', 'EPROTO'].includes(errnoName(error) ?? '');
    throw isWrongFile ? inContext(context, error, 'PROTOCOL_ERROR') : systemError(context, error);
  }
}

function whyNotShared(error: unknown): FarlaneError {
  const errno = errnoName(error);
  if (errno === 'ECONNREFUSED')
    return new FarlaneError('UNSUPPORTED', 'it is on another host, or in another network namespace');
  if (errno === 'EACCES') return new FarlaneError('UNSUPPORTED', 'it runs as another user');
  return systemError('cannot share memory', error);
}

/** We map the peer's regions and do the copying. */
class ShmLink implements TransportLink {
  readonly name = 'shm';
  readonly remoteKinds = MAPPABLE_KINDS;
  readonly lanes: LaneSet;
  readonly #context: LinkContext;
  readonly #exporter: ShmExporter;
  readonly #ends: { local: string; remote: string };
  #socket: Handle<'localSocket'> | undefined;
  #nextTag: number = Tag.firstRegion;
  #boardSlots = 0;
  readonly #grantMappings = new Map<string, Mapping>();

  constructor(context: LinkContext, exporter: ShmExporter) {
    this.#context = context;
    this.#exporter = exporter;
    this.#ends = { local: 'memory', remote: context.session.peerAddress };
    this.lanes = new LaneSet('shm', context, {
      open: () => this.#open(),
      explain: (failure) => inContext('a copy failed', failure),
    });
    context.session.peerIsKnownGone = () =>
      this.#exporter.hasHungUp || (this.lanes.channel !== undefined && !addon.shmOwnerIsThere(this.lanes.channel));
  }

  async openRoute(descriptor: RegionDescriptor): Promise<Route> {
    const { exposureId, byteLength, access, memoryKind, memoryId } = descriptor;
    const key = memoryId === undefined ? undefined : `${memoryId} ${access}`;
    let mapping = key === undefined ? undefined : this.#grantMappings.get(key);
    if (mapping) this.#use(mapping);
    const tag = mapping ? undefined : this.#nextTag++;
    const takeReply = ({ boardSlot, fileOffset, regionBytes, offset }: ReplyOf<'shmMap'>): Route => {
      if (boardSlot >= this.#boardSlots)
        throw protocolError(`slot ${boardSlot} of a board that has ${this.#boardSlots}`);
      const writable = access === 'read-write';
      const map = (): Handle<'memory'> =>
        memoryKind === 'file'
          ? addon.receiveFilePart(this.#socket!, tag!, fileOffset, regionBytes, writable)
          : addon.receiveMemory(this.#socket!, tag!, regionBytes, writable);
      const used = (mapping ??= this.#use({
        handle: mapOrExplain(regionBytes, map),
        key,
        routeCount: 0,
      }));
      const slice = attempt('cannot map the region', () => addon.sliceMemory(used.handle, offset, byteLength));
      const route = createRoute(this, descriptor, { mapping: slice, boardSlot });
      addon.release(slice);
      const release = async (): Promise<void> => {
        await route.release();
        this.#letGo(used);
      };
      return { ...route, release };
    };
    try {
      return await this.#context.session.requests.askAndTake('shmMap', { exposureId, tag }, takeReply);
    } catch (error) {
      if (mapping) this.#letGo(mapping);
      throw error;
    }
  }

  dropInbound(): void {
    this.#exporter.stopListening();
  }

  fence(): void {
    this.#exporter.fence();
  }

  awaitLastWrite(deadline: Deadline): Promise<void> {
    return this.#exporter.awaitLastWrite(deadline);
  }

  close(): void {
    this.#context.session.peerIsKnownGone = () => true;
    this.lanes.close();
    if (this.#socket) addon.release(this.#socket);
    this.#exporter.close();
    for (const mapping of this.#grantMappings.values()) this.#forget(mapping);
  }

  #use(mapping: Mapping): Mapping {
    const { key } = mapping;
    if (key !== undefined && !this.#grantMappings.has(key)) this.#grantMappings.set(key, mapping);
    clearTimeout(mapping.lingerTimer);
    mapping.routeCount++;
    return mapping;
  }

  #letGo(mapping: Mapping): void {
    if (--mapping.routeCount > 0) return;
    if (mapping.key === undefined || this.#grantMappings.get(mapping.key) !== mapping) return unmap(mapping);
    if (this.#grantMappings.size > MAX_LINGERING_REGIONS) return this.#forget(mapping);
    mapping.lingerTimer = setTimeout(() => this.#forget(mapping), GRANT_LINGER_MS).unref();
  }

  #forget(mapping: Mapping): void {
    clearTimeout(mapping.lingerTimer);
    this.#grantMappings.delete(mapping.key!);
    if (mapping.routeCount === 0) unmap(mapping);
  }

  async #open(): Promise<boolean> {
    try {
      const channel = this.lanes.channel ?? (await this.#join());
      this.lanes.checkOpen();
      while (this.lanes.size < Math.min(MAX_COPYING_THREADS, this.#context.runtime.threadLimit)) {
        this.lanes.add({ id: this.lanes.nextId(), handle: addon.createShmLane(channel), ...this.#ends });
      }
      return false;
    } catch (error) {
      this.lanes.tellDropped(0).catch(ignore);
      throw whyNotShared(error);
    }
  }

  async #join(): Promise<Handle<'channel'>> {
    const { session, runtime } = this.#context;
    const { socketName, token } = await session.requests.ask('shmListen', {});
    this.lanes.checkOpen();
    if (this.#socket) addon.release(this.#socket);
    const socket = (this.#socket = addon.connectLocal(socketPath(socketName), token));
    return session.requests.askAndTake('shmAccept', {}, ({ boardBytes }) => {
      this.#boardSlots = slotsIn(boardBytes);
      const mappings: Handle<'memory'>[] = [];
      try {
        mappings.push(addon.receiveMemory(socket, Tag.board, boardBytes, false));
        mappings.push(addon.receiveMemory(socket, Tag.gate, GATE_BYTES, true));
        return (this.lanes.channel = addon.createShmChannel(runtime.handle, mappings[0]!, mappings[1]!));
      } finally {
        for (const mapping of mappings) addon.release(mapping);
      }
    });
  }
}
