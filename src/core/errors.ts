import type { CauseId } from './causes.js';

export const errorCodes = [
  'INVALID_ARGUMENT',
  'OUT_OF_RANGE',
  'ACCESS_DENIED',
  'NAME_IN_USE',
  'ADDRESS_IN_USE',
  'REGION_NOT_FOUND',
  'REGION_GONE',
  'CHECKPOINT_NOT_FOUND',
  'SHARD_UNAVAILABLE',
  'FILE_CHANGED',
  'PEER_UNREACHABLE',
  'TIMEOUT',
  'CLOSED',
  'UNSUPPORTED',
  'LIMIT_EXCEEDED',
  'PROTOCOL_ERROR',
  'REMOTE_ERROR',
  'SYNTAX_ERROR',
  'SYSTEM_ERROR',
] as const;

export type ErrorCode = (typeof errorCodes)[number];

export interface FarlaneErrorOptions extends ErrorOptions {
  hint?: string;
}

/** Callers branch on `code`. The message gives the values involved, and `hint` the fix where it is known. */
export class FarlaneError extends Error {
  override readonly name: string = 'FarlaneError';
  readonly code: ErrorCode;
  declare readonly hint?: string;

  constructor(code: ErrorCode, message: string, { hint, cause }: FarlaneErrorOptions = {}) {
    super(message, cause === undefined ? undefined : { cause });
    this.code = code;
    if (hint !== undefined) this.hint = hint;
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is FarlaneError {
  return error instanceof FarlaneError && codes.includes(error.code);
}

const causeIds = new WeakMap<Error, CauseId>();

/** Marks an error with its entry in the catalogue of causes. The id travels with it to a peer. */
export function withCauseId(error: FarlaneError, causeId: CauseId | undefined): FarlaneError {
  if (causeId) causeIds.set(error, causeId);
  return error;
}

/** That of the error, or of one that it wraps. */
export function causeIdOf(error: unknown): CauseId | undefined {
  return error instanceof FarlaneError ? (causeIds.get(error) ?? causeIdOf(error.cause)) : undefined;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The same error, with what was being done in front of its message. */
export function inContext(context: string, error: unknown, code?: ErrorCode): FarlaneError {
  const known = error instanceof FarlaneError ? error : undefined;
  const options = { hint: known?.hint, cause: error };
  return new FarlaneError(code ?? known?.code ?? 'SYSTEM_ERROR', `${context}: ${messageOf(error)}`, options);
}

/** Text from a peer or a file, made safe to print. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, (character) => {
    return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  });
}

export const quote = (text: string): string => printable(JSON.stringify(text));

/** For a promise whose failure somebody else reports, or nobody needs. */
export function ignore(): void {}
