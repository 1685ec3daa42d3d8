import { LatencyHistogram } from '../core/index.js';
import type { Transport } from './types.js';

/** Of the calls that this engine made, apart from `bytesServed`. */
export interface CallCounts {
  bytesRead: number;
  bytesWritten: number;
  /** What peers read and wrote here over tcp. On shm and rdma the owner never sees that. */
  bytesServed: number;
  /** Reads, writes and `peer.request` calls that succeeded, and items of batches. */
  requests: number;
  retries: number;
  /** Calls that began and were rejected. */
  errors: number;
}

/** One way to a peer: a pair of ports, a pair of TCP hosts, or shared memory. */
export interface PathStats {
  transport: Transport;
  local: string;
  remote: string;
  up: boolean;
  bytes: number;
  /** A large call is sent as several. */
  requests: number;
  /** Requests that were lost with a connection or a queue pair. */
  retries: number;
  /** Connections or queue pairs that broke. */
  errors: number;
  /** How long calls waited for their turn, added up. */
  queueTimeMs: number;
}

export interface PeerStats extends CallCounts {
  id: string;
  name: string | undefined;
  address: string;
  transport: Transport;
  queueTimeMs: number;
  paths: PathStats[];
}

/** The totals include peers that have gone. */
export interface EngineStats extends CallCounts {
  regions: number;
  grants: number;
  peers: PeerStats[];
}

export const noCalls = (): CallCounts => ({
  bytesRead: 0,
  bytesWritten: 0,
  bytesServed: 0,
  requests: 0,
  retries: 0,
  errors: 0,
});

export function addCalls(total: CallCounts, more: CallCounts): CallCounts {
  return {
    bytesRead: total.bytesRead + more.bytesRead,
    bytesWritten: total.bytesWritten + more.bytesWritten,
    bytesServed: total.bytesServed + more.bytesServed,
    requests: total.requests + more.requests,
    retries: total.retries + more.retries,
    errors: total.errors + more.errors,
  };
}

export type Latencies = Record<'read' | 'write' | 'request', LatencyHistogram>;

export const noLatencies = (): Latencies => ({
  read: new LatencyHistogram(),
  write: new LatencyHistogram(),
  request: new LatencyHistogram(),
});
