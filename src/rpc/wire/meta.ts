import type { Fields, Trace } from '../types.js';

export const HEADER_BYTES = 12;
export const CALL_MAGIC = 0x50525043; // PRPC
export const STREAM_MAGIC = 0x5354524d; // STRM

/** Fields of our own, far above brpc's, which ignores them. */
export const OwnField = { notice: 2001, attachmentChecksum: 2002 } as const;

/** What one Farlane end tells another. Only `offer`, which rides on a call, is ever sent to a peer that may be brpc. */
export const Notice = {
  none: 0,
  offer: 1,
  welcome: 2,
  cancel: 3,
  /** The client says it back, after its last call. */
  goAway: 4,
  /** It rides on a failure whose status a handler chose, which may look like the server's own refusal. */
  hasRun: 5,
} as const;

export interface StreamOffer {
  /** The first is field 1, and the others field 4. */
  ids: bigint[];
  needsFeedback: boolean;
  isWritable: boolean;
}

/** The meta message of a call or a reply. */
export class Meta {
  isCall = false;
  isReply = false;
  /** The correlation id, in two halves, since a number would round it. */
  idLow = 0;
  idHigh = 0;
  service = '';
  method = '';
  timeoutMs = 0;
  logId: bigint | undefined = undefined;
  requestId: string | undefined = undefined;
  trace: Trace | undefined = undefined;
  status = 0;
  errorText = '';
  compression = 0;
  contentType = 0;
  attachmentBytes = 0;
  credentials: Uint8Array | undefined = undefined;
  streams: StreamOffer | undefined = undefined;
  fields: Fields | undefined = undefined;
  checksumType = 0;
  checksum: number | undefined = undefined;
  /** brpc's later releases can ask for the checksum to run on over the attachment. */
  checksumRunsOn = false;
  attachmentChecksum: number | undefined = undefined;
  notice: number = Notice.none;
  /** The size of a received meta, and of its message once that is inflated. */
  decodedBytes = 0;
}

export const StreamFrame = { reset: 1, close: 2, data: 3, feedback: 4 } as const;

export interface StreamMeta {
  /** The receiver's id. */
  streamId: bigint;
  sourceId?: bigint;
  type: number;
  continues?: boolean;
  consumedBytes?: number;
}
