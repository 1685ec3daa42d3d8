// What makes a streaming method's handler look like a unary one, so that one dispatcher runs both.
import { addAbortListener } from 'node:events';
import { addAbortSignal, Readable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { isGeneratorObject } from 'node:util/types';
import type { DescMessage, DescMethod, Message, MessageInitShape } from '@bufbuild/protobuf';
import { ignore, invalid, type FarlaneError } from '../../core/index.js';
import type { CallContext, Messages } from '../types.js';

type Init = MessageInitShape<DescMessage>;

/** A writer that never has to wait gives the event loop a turn after this long. */
export const TURN_MS = 1;

export const streamsRequests = ({ methodKind }: DescMethod): boolean =>
  methodKind === 'client_streaming' || methodKind === 'bidi_streaming';

export const streamsReplies = ({ methodKind }: DescMethod): boolean =>
  methodKind === 'server_streaming' || methodKind === 'bidi_streaming';

export const isIterable = (value: unknown): value is Messages<Init> =>
  typeof value === 'object' && value !== null && (Symbol.asyncIterator in value || Symbol.iterator in value);

async function* returningOnAbort(iterator: AsyncIterator<Init>, signal: AbortSignal): AsyncGenerator<Init> {
  let closing: Promise<IteratorResult<Init>> | undefined;
  const close = async (): Promise<IteratorResult<Init>> => (
    await iterator.return?.(),
    { done: true, value: undefined }
  );
  const closeOnce = (): Promise<IteratorResult<Init>> => (closing ??= close());
  const listener = addAbortListener(signal, () => void closeOnce().catch(ignore));
  try {
    yield* { [Symbol.asyncIterator]: () => ({ next: () => iterator.next(), return: closeOnce }) };
  } finally {
    listener[Symbol.dispose]();
  }
  // What was cut short must not pass for complete.
  if (closing) throw signal.reason;
}

/** Closes the source once the signal aborts, also while it has nothing to give. Only a `yield` lets a generator be closed. */
export function untilAborted(messages: Messages<Init>, signal: () => AbortSignal): Messages<Init> {
  if (messages instanceof Readable) return addAbortSignal(signal(), messages);
  if (isGeneratorObject(messages) || !(Symbol.asyncIterator in messages)) return messages;
  return returningOnAbort(messages[Symbol.asyncIterator](), signal());
}

/** A call, as the sender of its replies sees it. */
export interface RunningCall extends CallContext {
  readonly abandonment: FarlaneError | undefined;
  /** It throws if the reply cannot be encoded, and returns a promise if the next one has to wait. */
  sendReply(reply: Init): Promise<void> | undefined;
}

export type RouteHandler = (request: Message, call: RunningCall) => Init | Promise<Init>;

/** A handler has yielded something that cannot be sent. The `cause` says why. */
export class UnsentReply extends Error {}

/** The one argument that interceptors and handlers get for a stream of requests. It names their type, as a message does. */
export function requestStreamOf({ input }: DescMethod, requests: AsyncIterable<Message>): Message {
  return Object.assign(requests[Symbol.asyncIterator](), { $typeName: input.typeName });
}

const boxed = ({ done, value }: { done?: boolean; value: unknown }): IteratorResult<unknown[]> =>
  done ? { done, value } : { value: [value] };

/**
 * Each reply comes in an array that the loop empties. A loop keeps its latest item alive while it waits, and so would
 * keep in memory a reply that has been spilled.
 */
function inBoxes(replies: Messages<Init>): AsyncIterableIterator<unknown[]> {
  const isAsync = Symbol.asyncIterator in replies;
  const iterator = isAsync ? replies[Symbol.asyncIterator]() : replies[Symbol.iterator]();
  return {
    [Symbol.asyncIterator]() {
      return this;
    },
    next() {
      const next = iterator.next() as IteratorResult<unknown, unknown> | Promise<IteratorResult<unknown, unknown>>;
      if (isAsync) return Promise.resolve(next).then(boxed);
      // As in any loop with `await`, an array may hold promises of replies.
      const { done, value } = next as IteratorResult<unknown, unknown>;
      return Promise.resolve(value).then((reply) => boxed({ done, value: reply }));
    },
    async return() {
      await iterator.return?.();
      return { done: true, value: undefined };
    },
  };
}

function send(call: RunningCall, box: unknown[]): Promise<void> | undefined {
  const reply = box.pop();
  try {
    if (typeof reply !== 'object' || reply === null) throw invalid('a reply', 'an object', reply);
    return call.sendReply(reply as Init);
  } catch (cause) {
    throw new UnsentReply('a reply cannot be sent', { cause });
  }
}

/** The handler that it returns ends once the last reply has been sent. */
export function sendingReplies(handler: (request: Message, call: CallContext) => unknown): RouteHandler {
  return async (request, call) => {
    const replies = await handler(request, call);
    if (!isIterable(replies)) throw invalid('what the handler returns', 'an async iterable of replies', typeof replies);
    let turnEndsAtMs = performance.now() + TURN_MS;
    for await (const box of inBoxes(untilAborted(replies, () => call.signal))) {
      if (call.abandonment) throw call.abandonment;
      const sending = send(call, box);
      if (sending) await sending;
      if (performance.now() > turnEndsAtMs) turnEndsAtMs = (await nextTurn(TURN_MS)) + performance.now();
      if (call.abandonment) throw call.abandonment as FarlaneError;
    }
    return {};
  };
}
