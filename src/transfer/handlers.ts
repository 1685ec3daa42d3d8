import { checkFunction, checkPayload, FarlaneError, messageOf, OptionNames, text } from '../core/index.js';
import { checkRequestSize } from './calls/call.js';
import { limits } from './limits.js';
import type { Peer } from './peer.js';
import type { ServeRequest } from './peer/link.js';

export interface RequestContext {
  readonly from: Peer;
  /** Aborted once the caller has given up, or has gone. */
  readonly signal: AbortSignal;
}

type Reply = string | Uint8Array | undefined | void;

/** The message of a `FarlaneError` that it throws reaches the caller. That of any other error does not. */
export type RequestHandler = (request: Buffer, context: RequestContext) => Reply | PromiseLike<Reply>;

export interface HandleOptions {
  /** Hears of what the handler throws, unless that is a `FarlaneError`. By default the first is a process warning. */
  onError?: (error: unknown) => void;
}

/** Something that was added to an engine. Closing it takes it away again. */
export interface Subscription extends Disposable {
  close(): void;
}

export const subscription = (close: () => void): Subscription => ({ close, [Symbol.dispose]: close });

const optionNames = OptionNames.of<HandleOptions>()(['onError']);

/** A class, since a getter in an object literal would be built anew for each request. */
class Context implements RequestContext {
  readonly from: Peer;
  readonly #request: { readonly signal: AbortSignal };

  constructor(from: Peer, request: { readonly signal: AbortSignal }) {
    this.from = from;
    this.#request = request;
  }

  get signal(): AbortSignal {
    return this.#request.signal;
  }
}

function warnOnce(name: string): (error: unknown) => void {
  let hasWarned = false;
  return (error) => {
    if (hasWarned) return;
    hasWarned = true;
    process.emitWarning(`Farlane: the handler for ${JSON.stringify(name)} failed: ${messageOf(error)}`, {
      code: 'FARLANE_HANDLER_FAILED',
      detail: 'Give engine.handle() an `onError` to hear of each failure.',
    });
  };
}

function checkReply(reply: unknown): string | Uint8Array {
  if (reply === undefined) return '';
  checkPayload('its reply', reply, 'a string, a Uint8Array or nothing');
  checkRequestSize('a reply', reply);
  return reply;
}

/** The program's handlers of requests, by name. */
export class Handlers {
  readonly #byName = new Map<string, { handler: RequestHandler; onError: (error: unknown) => void }>();

  add(name: string, handler: RequestHandler, options: HandleOptions): Subscription {
    text('name', name, limits.nameLength);
    optionNames.check(options);
    const { onError = warnOnce(name) } = options;
    checkFunction('handler', handler);
    checkFunction('onError', onError);
    if (this.#byName.has(name)) throw new FarlaneError('NAME_IN_USE', `${JSON.stringify(name)} has a handler already`);
    const entry = { handler, onError };
    this.#byName.set(name, entry);
    return subscription(() => void (this.#byName.get(name) === entry && this.#byName.delete(name)));
  }

  find(name: string, from: Peer): ServeRequest | undefined {
    const entry = this.#byName.get(name);
    if (!entry) return undefined;
    return (payload, request, reply, fail) => {
      const onFailure = (error: unknown): void => {
        fail(error instanceof FarlaneError ? error : undefined);
        // A handler that stops because it was cancelled has not failed. What `onError` throws is the program's own fault.
        if (!(error instanceof FarlaneError) && !request.signal.aborted) queueMicrotask(() => entry.onError(error));
      };
      const onResult = (result: unknown): void => reply(checkReply(result));
      try {
        const result = entry.handler(payload, new Context(from, request));
        if (typeof result === 'object' && result && 'then' in result)
          Promise.resolve(result).then(onResult).catch(onFailure);
        else onResult(result);
      } catch (error) {
        onFailure(error);
      }
    };
  }
}
