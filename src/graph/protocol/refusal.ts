import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { errnoName, FarlaneError, hasCode, messageOf, printable, ROOM_HINT, type ErrorCode } from '../../core/index.js';
import { BusyError } from '../limits.js';

const MAX_REASON_LENGTH = 4000;

const STATUSES: Partial<Record<ErrorCode, number>> = {
  SYNTAX_ERROR: 400,
  INVALID_ARGUMENT: 400,
  UNSUPPORTED: 400,
  LIMIT_EXCEEDED: 400,
  TIMEOUT: 503,
  PEER_UNREACHABLE: 503,
  CLOSED: 503,
};

const ACCIDENTS: Record<number, string> = {
  500: 'the server failed to answer',
  507: "the server's disk has no room for the change",
};

/** What the protocol itself has against a request. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly headers: OutgoingHttpHeaders = {},
  ) {
    super(message);
  }
}

/** The name of the system's own error behind a failure, if there is one. */
function errnoBehind(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined;
  return 'syscall' in error ? errnoName(error) : errnoBehind(error.cause);
}

function headOf(error: unknown): { status: number; headers?: OutgoingHttpHeaders } {
  if (error instanceof Refusal) return error;
  const errno = errnoBehind(error);
  // A folder also refuses beforehand what it sees will not fit.
  const lacksRoom = error instanceof FarlaneError && error.hint === ROOM_HINT;
  if (lacksRoom || errno === 'ENOSPC' || errno === 'EDQUOT' || errno === 'EFBIG') return { status: 507 };
  // Whatever its code, a failure of the host's files is not the client's mistake, and its message has a path.
  if (errno && !hasCode(error, 'PEER_UNREACHABLE', 'TIMEOUT')) return { status: 500 };
  if (error instanceof BusyError) return { status: 503, headers: { 'retry-after': '1' } };
  return { status: (error instanceof FarlaneError ? STATUSES[error.code] : undefined) ?? 500 };
}

export const statusOf = (error: unknown): number => headOf(error).status;

/** Whether it is a fault of ours or of the host. Its text may hold anything, so it is not for clients. */
export const isAccident = (error: unknown): boolean => statusOf(error) in ACCIDENTS;

export function refuse(response: ServerResponse, error: unknown): void {
  if (response.writableFinished) return;
  if (response.headersSent) {
    // With a plain close, half an answer would look whole in HTTP/1.0, which many proxies speak.
    if (response.socket?.destroyed === false) response.socket.resetAndDestroy();
    else response.destroy();
    return;
  }
  const known = error instanceof FarlaneError && !isAccident(error) ? error : undefined;
  const { status, headers } = headOf(error);
  const message = ACCIDENTS[status] ?? messageOf(error).slice(0, MAX_REASON_LENGTH);
  const lines = [known ? `${known.code}: ${message}` : message, ...(known?.hint ? [`hint: ${known.hint}`] : [])];
  const body = lines.map((line) => `${printable(line)}\n`).join('');
  response
    .writeHead(status, {
      ...headers,
      'content-type': 'text/plain; charset=utf-8',
      'content-length': Buffer.byteLength(body),
    })
    .end(body);
}
