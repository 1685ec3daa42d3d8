import { addon, FarlaneError, ignore, messageOf, printable, WorkSet } from '../../../core/index.js';
import { AccessFlag, formatGid, gidsAgree, type QueuePair, type RdmaContext } from '../../../rdma/index.js';
import {
  connectionMessage,
  deviceOfPath,
  EMPTY_MESSAGE,
  FIRST_SEQUENCE,
  gidFromWire,
  peerEndpoint,
  readConnectionMessage,
  type ConnectionMessage,
} from './messages.js';
import { mooncakePorts } from './peer-devices.js';

/** For each device. Mooncake says no goodbye, so past this the unused endpoints go. A peer that still lives dials again. */
const MAX_INBOUND_QUEUE_PAIRS = 8192;
/** Asking the card whether an endpoint is in use takes time on the event loop. */
const LOOKS_PER_REQUEST = 16;
/** Threads of one initiator can ask for the same endpoint at once, and one may use it before the last is answered. */
const REPEAT_WINDOW_MS = 2000;
/** Finding the MTU takes a Farlane initiator at most four more tries, and Mooncake gives up after eight. */
const SUSPICIOUS_REDIALS = 5;
const REDIAL_WINDOW_MS = 5000;
const READY_TO_SEND = 3;

interface InboundEndpoint {
  request: ConnectionMessage;
  device: string;
  /** How far its queue pairs had got at the last look. */
  progress: number;
  queuePairs: QueuePair[];
  /** Settles when nothing more is done to the queue pairs. */
  made: Promise<void>;
  askedAtMs: number;
  /** How many endpoints in a row this path has had that lived only briefly. */
  redials: number;
}

const refusal = (reason: string): FarlaneError => new FarlaneError('PROTOCOL_ERROR', reason);

/** The queue pairs on which Mooncake initiators reach our regions: one set for each pair of devices. */
export class InboundEndpoints {
  readonly #rdma: RdmaContext;
  readonly #mtuBytes: number;
  readonly #maxQueuePairs: number;
  /** Those that were made or seen in use last come last. */
  readonly #byPath = new Map<string, InboundEndpoint>();
  readonly #closing = new WorkSet<InboundEndpoint>();
  /** By device. */
  readonly #queuePairCounts = new Map<string, number>();
  #hasWarned = false;
  #isClosed = false;

  constructor(rdma: RdmaContext, mtuBytes: number, maxQueuePairs = MAX_INBOUND_QUEUE_PAIRS) {
    this.#rdma = rdma;
    this.#mtuBytes = mtuBytes;
    this.#maxQueuePairs = maxQueuePairs;
  }

  /** Never rejects: a refusal is a reply too. */
  async answer(value: unknown): Promise<ConnectionMessage> {
    try {
      const request = readConnectionMessage(value);
      if (request.ready_ack) return EMPTY_MESSAGE;
      const { made, queuePairs } = this.#endpointFor(request);
      await made;
      const numbers = queuePairs.map(({ endpoint }) => endpoint.queuePairNumber);
      return connectionMessage(queuePairs[0]!.endpoint, request.peer_nic_path, request.local_nic_path, numbers);
    } catch (error) {
      return { ...EMPTY_MESSAGE, reply_msg: printable(messageOf(error)) };
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (const key of this.#byPath.keys()) void this.#drop(key);
    await this.#closing.emptied();
  }

  #endpointFor(request: ConnectionMessage): InboundEndpoint {
    if (this.#isClosed) throw refusal('the engine is closing');
    const make = this.#plan(request);
    const key = JSON.stringify([deviceOfPath(request.peer_nic_path), request.local_nic_path]);
    const previous = this.#byPath.get(key);
    if (previous && isRepeat(previous, request)) return previous;

    const device = deviceOfPath(request.peer_nic_path);
    this.#count(device, request.qp_num.length);
    const dropped = [this.#drop(key), ...this.#makeRoom(device)];
    const askedAtMs = performance.now();
    const redials = previous && askedAtMs - previous.askedAtMs < REDIAL_WINDOW_MS ? previous.redials + 1 : 0;
    const queuePairs: QueuePair[] = [];
    // The old queue pairs go first, so that nothing sent on them lands after the initiator has our answer.
    const made = Promise.all(dropped).then(() => make(queuePairs));
    const endpoint = { request, device, progress: 0, queuePairs, made, askedAtMs, redials };
    this.#byPath.set(key, endpoint);
    made.then(
      () => this.#warnOfRedials(endpoint),
      () => (this.#byPath.get(key) === endpoint ? this.#drop(key) : undefined),
    );
    return endpoint;
  }

  #count(device: string, change = 0): number {
    const count = (this.#queuePairCounts.get(device) ?? 0) + change;
    this.#queuePairCounts.set(device, count);
    return count;
  }

  /** Drops endpoints that have carried nothing since the last look. Those in use go only at twice the limit. */
  #makeRoom(device: string): Promise<void>[] {
    const { maxQueuePairs } = this.#rdma.devices.find(({ name }) => name === device)!.limits;
    const limit = Math.min(this.#maxQueuePairs, maxQueuePairs / 4);
    const dropped: Promise<void>[] = [];
    const inUse = new Map<string, InboundEndpoint>();
    for (const [key, endpoint] of this.#byPath) {
      const count = this.#count(device);
      if (count <= limit || inUse.size === LOOKS_PER_REQUEST) break;
      if (endpoint.device !== device) continue;
      if (count <= 2 * limit && hasMovedOn(endpoint)) inUse.set(key, endpoint);
      else dropped.push(this.#drop(key));
    }
    for (const [key, endpoint] of inUse) {
      this.#byPath.delete(key);
      this.#byPath.set(key, endpoint);
    }
    return dropped;
  }

  /** Checks the request before it can displace anything, and returns what makes its queue pairs. */
  #plan(request: ConnectionMessage): (into: QueuePair[]) => Promise<void> {
    if (!deviceOfPath(request.local_nic_path)) throw refusal('local_nic_path is not of the form segment@device');
    if (request.qp_num.length === 0) throw refusal('qp_num lists no queue pair');
    if (request.local_gid === '') throw refusal('local_gid is missing: RDMA needs Mooncake 0.3.11 or later');
    const ports = mooncakePorts(this.#rdma);
    const port = ports.find(({ device }) => device === deviceOfPath(request.peer_nic_path));
    if (!port) {
      const usable = ports.map(({ device }) => device).join(', ');
      throw refusal(`peer_nic_path "${request.peer_nic_path}" names none of the usable devices, which are ${usable}`);
    }
    const gid = port.gids.find((own) => gidsAgree(own, gidFromWire(request.local_gid, own.type)!));
    if (!gid) {
      const theirs = formatGid(gidFromWire(request.local_gid, 'v2')!);
      const ours = port.gids.map(formatGid).join(', ');
      throw refusal(`the GID ${theirs} is of another address family than those of ${port.device} (${ours})`);
    }
    const remoteGid = gidFromWire(request.local_gid, gid.type)!;
    const access = AccessFlag.remoteRead | AccessFlag.remoteWrite;
    const settings = { sendDepth: 0, access, firstSequence: FIRST_SEQUENCE, mtuBytes: this.#mtuBytes };
    return async (into) => {
      for (const number of request.qp_num) {
        const queuePair = await this.#rdma.createQueuePair({ ...port, gid }, settings);
        await queuePair.accept(peerEndpoint(remoteGid, request.local_lid, number));
        into.push(queuePair);
      }
    };
  }

  async #drop(key: string): Promise<void> {
    const endpoint = this.#byPath.get(key);
    if (!endpoint) return;
    this.#byPath.delete(key);
    this.#count(endpoint.device, -endpoint.request.qp_num.length);
    this.#closing.add(endpoint);
    await endpoint.made.catch(ignore);
    await Promise.all(endpoint.queuePairs.map((queuePair) => queuePair.destroy()));
    this.#closing.delete(endpoint);
  }

  /** A target sees no failed request, and Mooncake reports one without a reason. Redials are the only sign. */
  #warnOfRedials({ request, queuePairs, redials }: InboundEndpoint): void {
    if (redials < SUSPICIOUS_REDIALS || this.#hasWarned) return;
    this.#hasWarned = true;
    const [peer, device] = [printable(request.local_nic_path), deviceOfPath(request.peer_nic_path)];
    const { mtuBytes } = queuePairs[0]!.endpoint;
    process.emitWarning(`${peer} keeps replacing its queue pairs to ${device}, whose MTU is ${mtuBytes}`, {
      code: 'FARLANE_MOONCAKE_REDIALS',
      detail:
        'Its requests fail. Mooncake does not exchange the MTU: set MC_MTU on both sides to the smaller of the two. ' +
        'A write to a read-only region has the same effect.',
    });
  }
}

/** A target sees no completion, but its card counts the packets that it has taken. */
function hasMovedOn(endpoint: InboundEndpoint): boolean {
  const before = endpoint.progress;
  try {
    const sequences = endpoint.queuePairs.map(({ handle }) => addon.queryQueuePair(handle).receiveSequence);
    endpoint.progress = sequences.reduce((sum, sequence) => sum + sequence - FIRST_SEQUENCE, 0);
  } catch {
    return false;
  }
  return endpoint.progress !== before;
}

/** A restarted process can draw the same numbers, and used queue pairs would take its first writes for duplicates. */
function isRepeat({ request, queuePairs, askedAtMs }: InboundEndpoint, next: ConnectionMessage): boolean {
  const addressOf = ({ local_gid, local_lid, qp_num }: ConnectionMessage): string =>
    [local_gid, local_lid, ...qp_num].join();
  if (addressOf(request) !== addressOf(next)) return false;
  const isRecent = performance.now() - askedAtMs < REPEAT_WINDOW_MS;
  try {
    return queuePairs.every(({ handle }) => {
      const { state, receiveSequence } = addon.queryQueuePair(handle);
      return state === READY_TO_SEND && (isRecent || receiveSequence === FIRST_SEQUENCE);
    });
  } catch {
    return false;
  }
}
