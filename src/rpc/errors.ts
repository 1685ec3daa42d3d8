import {
  FarlaneError,
  messageOf,
  printable,
  wholeNumber,
  type ErrorCode,
  type FarlaneErrorOptions,
} from '../core/index.js';

/** brpc's error numbers. Linux's errno values and a program's own numbers share their range. */
export const Status = {
  noService: 1001,
  noMethod: 1002,
  badRequest: 1003,
  notAuthenticated: 1004,
  timedOut: 1008,
  connectionFailed: 1009,
  overcrowded: 1011,
  tlsFailed: 1016,
  rejected: 1018,
  internal: 2001,
  badReply: 2002,
  stopping: 2003,
  overLimit: 2004,
  closed: 2005,
  rdmaFailed: 3001,
  /** Linux's EHOSTDOWN. */
  serverDown: 112,
  // Values of errno, for the codes of gRPC that brpc has no number for.
  permissionDenied: 1,
  notFound: 2,
  alreadyExists: 17,
  outOfRange: 34,
  aborted: 35,
  dataLoss: 74,
  failedPrecondition: 77,
  cancelled: 125,
} as const;

const codesByStatus = new Map<number, ErrorCode>([
  [Status.noService, 'UNSUPPORTED'],
  [Status.noMethod, 'UNSUPPORTED'],
  [Status.badRequest, 'INVALID_ARGUMENT'],
  [Status.notAuthenticated, 'ACCESS_DENIED'],
  [Status.timedOut, 'TIMEOUT'],
  [Status.connectionFailed, 'PEER_UNREACHABLE'],
  [Status.overcrowded, 'LIMIT_EXCEEDED'],
  [Status.tlsFailed, 'ACCESS_DENIED'],
  [Status.badReply, 'PROTOCOL_ERROR'],
  [Status.stopping, 'PEER_UNREACHABLE'],
  [Status.overLimit, 'LIMIT_EXCEEDED'],
  [Status.closed, 'CLOSED'],
  [Status.rdmaFailed, 'PEER_UNREACHABLE'],
  [Status.serverDown, 'PEER_UNREACHABLE'],
]);

export interface RpcErrorOptions extends FarlaneErrorOptions {
  /** @internal */
  code?: ErrorCode;
  /** @internal */
  mayHaveRun?: boolean;
  /** @internal */
  server?: string;
}

/** What a call rejects with. A handler throws one to choose the status and the text that its caller gets. */
export class RpcError extends FarlaneError {
  override readonly name: string = 'RpcError';
  /** brpc's error number. */
  readonly status: number;
  /** False only if it is certain that no handler ran, so that the call is safe to repeat. */
  readonly mayHaveRun: boolean;
  /** The address of the server that was tried last. */
  readonly server: string | undefined;
  /** @internal A call made it. Passed on as it is, its status would say something untrue of the call that is being served. */
  readonly isFromCall: boolean;

  constructor(status: number, message: string, options: RpcErrorOptions = {}) {
    super(options.code ?? codesByStatus.get(status) ?? 'REMOTE_ERROR', message, options);
    this.status = wholeNumber('the status', status, -(2 ** 31), 2 ** 31 - 1) || Status.internal;
    this.mayHaveRun = options.mayHaveRun ?? true;
    this.server = options.server;
    this.isFromCall = options.mayHaveRun !== undefined;
  }
}

/** Our own refusal of a message. Its text holds only names and sizes, so the other end may see it. */
export class MessageError extends FarlaneError {}

export const tooLarge = (what: string, byteLength: number | string, limitBytes: number): MessageError =>
  new MessageError(
    'LIMIT_EXCEEDED',
    `${what} is too large: it has ${byteLength} bytes, and its receiver's maxFrameBytes is ${limitBytes}`,
  );

export const notUtf8 = (what: string): MessageError => new MessageError('INVALID_ARGUMENT', `${what} is not UTF-8`);

/** An `RpcError` already says what is wrong with the request, and is passed on. */
export const unreadableRequest = (cause: unknown): RpcError =>
  cause instanceof RpcError
    ? cause
    : new RpcError(Status.badRequest, `cannot read the request: ${messageOf(cause)}`, { cause });

/** For a .proto file, or a name that is not in it. */
export const badSchema = (message: string, hint?: string): FarlaneError =>
  new FarlaneError('INVALID_ARGUMENT', printable(message), { hint });

/** For an error of a layer below. */
export function statusOf(error: FarlaneError): number {
  if (error instanceof RpcError) return error.status;
  if (error.code === 'CLOSED') return Status.closed;
  return error.code === 'PROTOCOL_ERROR' ? Status.badReply : Status.connectionFailed;
}
