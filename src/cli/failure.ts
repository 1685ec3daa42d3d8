import { printNote } from './output.js';

export const EXIT_FAILURE = 1;
export const EXIT_WRONG_CALL = 2;

/** What a user is told about an error, as plain data that can cross to another process. */
export interface Failure {
  readonly message: string;
  readonly code?: string;
  readonly hint?: string;
}

/** A failure that a command finds itself. It is reported like one of the library's. */
export class CommandError extends Error {
  override readonly name = 'CommandError';
  readonly code?: string;
  readonly hint?: string;

  constructor({ message, code, hint }: Failure) {
    super(message);
    this.code = code;
    this.hint = hint;
  }
}

/** A mistake in the command line, or in a file that it names. */
export const wrongCall = (message: string, hint?: string): CommandError =>
  new CommandError({ message, code: 'INVALID_ARGUMENT', hint });

/** Goes by shape, not by class: importing the library here would load the addon just to print help. */
export function describeFailure(error: unknown): Failure {
  if (!(error instanceof Error)) return { message: String(error) };
  // When clean-up fails after an error, `using` wraps both, and the first is the one that explains.
  if ('suppressed' in error) return describeFailure(error.suppressed);
  return {
    message: error.message,
    code: 'code' in error && typeof error.code === 'string' ? error.code : undefined,
    hint: 'hint' in error && typeof error.hint === 'string' ? error.hint : undefined,
  };
}

export const withHint = (error: unknown, hint: string): CommandError =>
  new CommandError({ ...describeFailure(error), hint });

/** For `catch`: throws the same failure, with a file in front of its message. */
export function namingFile(file: string): (error: unknown) => never {
  return (error) => {
    const failure = describeFailure(error);
    throw new CommandError({ ...failure, message: `${file}: ${failure.message}` });
  };
}

/** Prints an error with its hint, and returns the exit status that it calls for. */
export function reportFailure(error: unknown): number {
  const { message, code, hint } = describeFailure(error);
  printNote(`error: ${message}${code ? ` (${code})` : ''}`);
  if (hint) printNote(`hint: ${hint}`);
  return code === 'INVALID_ARGUMENT' ? EXIT_WRONG_CALL : EXIT_FAILURE;
}
