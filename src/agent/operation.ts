import * as v from 'valibot';
import { FarlaneError, type WaitOptions } from '../core/index.js';
import type { Session } from './session.js';

/** One request of a client. */
export interface Call {
  readonly session: Session;
  readonly binary: Buffer;
  /** Its signal is aborted when the client closes the request's connection, which is how it cancels. */
  readonly wait: WaitOptions & { signal: AbortSignal };
}

/** What it gives is the reply's JSON, but for `binary`, which follows that as it is. */
export type Operation = (body: unknown, call: Call) => Reply | Promise<Reply>;
export type Reply = Record<string, unknown> & { binary?: Uint8Array };

/** For a value that the library checks itself, and whose error should name it as the library does. */
export const unchecked = <Value>(): v.GenericSchema<Value> => v.optional(v.any());

export function operation<Fields extends v.ObjectEntries>(
  fields: Fields,
  run: (body: v.InferOutput<v.ObjectSchema<Fields, undefined>>, call: Call) => Reply | Promise<Reply>,
): Operation {
  const schema = v.object(fields);
  return (body, call) => {
    const checked = v.safeParse(schema, body, { abortEarly: true });
    if (checked.success) return run(checked.output, call);
    const [issue] = checked.issues;
    throw new FarlaneError('INVALID_ARGUMENT', `the request's ${v.getDotPath(issue)} is wrong: ${issue.message}`);
  };
}
