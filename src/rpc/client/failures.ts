// How a client words the failure of a call, streaming or not.
import { hasCode, messageOf, printable, type FarlaneError } from '../../core/index.js';
import { RpcError, Status, statusOf } from '../errors.js';
import { Notice, type Meta } from '../wire/meta.js';

/** For a reply that has a status. */
export function errorInReply({ status, errorText, notice }: Meta): RpcError {
  const code = notice === Notice.tooLarge ? 'LIMIT_EXCEEDED' : undefined;
  return new RpcError(status, `${printable(errorText) || 'no reason was given'} (status ${status})`, { code });
}

export function unreadableReply(cause: unknown): RpcError {
  const code = hasCode(cause, 'LIMIT_EXCEEDED') ? cause.code : undefined;
  return new RpcError(Status.badReply, `cannot read the reply: ${messageOf(cause)}`, { code, cause });
}

export interface FailedCall {
  readonly name: string;
  readonly server: string | undefined;
  readonly mayHaveRun: boolean;
}

/** What the caller gets. */
export function failureOf(
  { name, server, mayHaveRun }: FailedCall,
  error: FarlaneError,
  status = statusOf(error),
): RpcError {
  const where = server === undefined ? '' : ` at ${server}`;
  const message = `${name}${where} failed, and ${mayHaveRun ? 'may have run' : 'did not run'}: ${error.message}`;
  const cause = error instanceof RpcError ? error.cause : error;
  return new RpcError(status, message, { code: error.code, hint: error.hint, cause, mayHaveRun, server });
}
