import * as v from 'valibot';
import {
  decodeJson,
  FarlaneError,
  FrameKind,
  frameWithRoom,
  fromWireError,
  protocolError,
  Queue,
  toWireError,
  wireError,
  type Frame,
  type WaitOptions,
} from '../../core/index.js';
import type { Session } from '../connect/session.js';
import { limits } from '../limits.js';
import type { Link, ServeRequest } from './link.js';
import type { Operation } from './operation.js';

const ID_BYTES = 6;
/** The length of the handler's name in a request, and the status in a reply. */
const FIELD_BYTES = 2;
const HEAD_BYTES = ID_BYTES + FIELD_BYTES;
const Status = { done: 0, noHandler: 1, failed: 2 } as const;
/** The engine's own messages share the connection, and wait behind no more than this and one frame. */
const UNACKNOWLEDGED_BYTES = 4 * 2 ** 20;
/** While this much waits for a peer that does not read, no more of its requests are handled. */
const WAITING_REPLY_BYTES = 16 * 2 ** 20;
/** The requests of Farlane's own layers have a window of their own, and stay out of the program's figures. */
const OWN_PREFIX = 'farlane/';
const PROGRESS_INTERVAL_MS = 1000;

const failure = v.object({ error: v.optional(wireError) });

const costOf = (bodyBytes: number): number => bodyBytes + limits.requestOverheadBytes;

function encode(kind: number, id: number, field: number, name: string, payload: string | Uint8Array): Buffer {
  const bodyBytes = HEAD_BYTES + Buffer.byteLength(name) + Buffer.byteLength(payload);
  const frame = frameWithRoom(kind, bodyBytes);
  let at = frame.writeUInt16LE(field, frame.writeUIntLE(id, frame.length - bodyBytes, ID_BYTES));
  if (name) at += frame.write(name, at);
  if (typeof payload === 'string') frame.write(payload, at);
  else frame.set(payload, at);
  return frame;
}

/** The requests of one kind that have no reply yet. */
interface Window {
  sentCost: number;
  /** In the order of the calls. */
  readonly waiting: Set<Outgoing>;
}

/** A request of ours. It keeps its share of the window until the reply has come, even after its caller has given up. */
interface Outgoing {
  readonly id: number;
  readonly name: string;
  readonly cost: number;
  readonly window: Window;
  readonly operation: Operation;
  /** Undefined once it is sent. */
  frame: Buffer | undefined;
  readonly resolve: (reply: Buffer) => void;
  readonly reject: (error: unknown) => void;
}

/** A request of the peer's, until its reply is sent. */
class Incoming {
  #controller: AbortController | undefined;
  #abortReason: FarlaneError | undefined;

  constructor(
    readonly id: number,
    readonly body: Buffer,
  ) {}

  get isAborted(): boolean {
    return this.#abortReason !== undefined;
  }

  /** Made when it is first asked for, since that takes longer than a small request does. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#abortReason) this.#controller.abort(this.#abortReason);
    return this.#controller.signal;
  }

  abort(reason: FarlaneError): void {
    this.#controller?.abort(reason);
    this.#abortReason ??= reason;
  }
}

/** The program's requests to and from one peer. They have a window of their own, apart from the engine's requests. */
export class ProgramRequests {
  readonly #link: Link;
  readonly #session: Session;
  readonly #findHandler: (name: string) => ServeRequest | undefined;

  readonly #ownWindow: Window = { sentCost: 0, waiting: new Set() };
  readonly #programWindow: Window = { sentCost: 0, waiting: new Set() };
  readonly #sent = new Map<number, Outgoing>();
  #lastId = 0;
  #progressNotedAtMs = 0;
  #awaitsFence = false;

  readonly #incoming = new Map<number, Incoming>();
  readonly #unhandled = new Queue<Incoming>();
  readonly #replies = new Queue<{ request: Incoming; frame: Buffer }>();
  #incomingCost = 0;
  #replyBytes = 0;
  #isHandlingScheduled = false;

  constructor(link: Link, session: Session, findHandler: (name: string) => ServeRequest | undefined) {
    this.#link = link;
    this.#session = session;
    this.#findHandler = findHandler;
    session.frameHandlers.set(FrameKind.programRequest, (frame) => this.#receiveRequest(frame));
    session.frameHandlers.set(FrameKind.programReply, (frame) => this.#receiveReply(frame));
    session.frameHandlers.set(FrameKind.programCancel, (frame) => this.#receiveCancel(frame));
    session.stream.onAcknowledged = (): void => this.#sendWhatFits();
  }

  get isServing(): boolean {
    return this.#incoming.size > 0;
  }

  /** The payload is copied before this returns. */
  send(name: string, payload: string | Uint8Array, options: WaitOptions): Promise<Buffer> {
    // Nothing would ever end its operation, and a close waits for that.
    if (options.signal?.aborted) return Promise.reject(options.signal.reason as Error);
    const { watchdog, counts, latencies, peerAddress } = this.#link;
    const window = name.startsWith(OWN_PREFIX) ? this.#ownWindow : this.#programWindow;
    const isCounted = window === this.#programWindow;
    const id = ++this.#lastId;
    const nameBytes = Buffer.byteLength(name);
    const frame = encode(FrameKind.programRequest, id, nameBytes, name, payload);
    const cost = costOf(HEAD_BYTES + nameBytes + Buffer.byteLength(payload));
    const operation = watchdog.begin(`the request "${name}" to ${peerAddress}`, options);
    // A handler shows no progress, so a caller that expects a slow one says how slow.
    if (options.timeoutMs !== undefined) operation.stallLimitMs = Infinity;
    operation.waitingFor = 'earlier requests to be answered';
    const startedAtMs = performance.now();
    return new Promise((resolve, reject) => {
      const request: Outgoing = {
        id,
        name,
        cost,
        window,
        operation,
        frame,
        resolve: (reply) => {
          watchdog.end(operation);
          if (isCounted) counts.requests++;
          if (isCounted) latencies.request.record(performance.now() - startedAtMs);
          resolve(reply);
        },
        reject: (error) => {
          watchdog.end(operation);
          if (isCounted) counts.errors++;
          reject(error);
        },
      };
      operation.addListener(() => this.#giveUp(request));
      if (window.waiting.size > 0 || !this.#trySend(request)) window.waiting.add(request);
    });
  }

  /** Our own requests are rejected through their operations. */
  end(error: FarlaneError): void {
    for (const request of this.#incoming.values()) request.abort(error);
    this.#incoming.clear();
    this.#sent.clear();
    while (this.#replies.shift());
    while (this.#unhandled.shift());
  }

  get #hasRoom(): boolean {
    return this.#session.stream.unacknowledgedBytes < UNACKNOWLEDGED_BYTES && !this.#session.hasEnded;
  }

  #trySend(request: Outgoing): boolean {
    const { unfencedLanes } = this.#link;
    // As for a notification: the handler must not run before a rejected write has landed or can no longer land.
    if (unfencedLanes.size > 0 && !this.#awaitsFence) {
      this.#awaitsFence = true;
      void unfencedLanes.emptied().then(() => {
        this.#awaitsFence = false;
        this.#sendWhatFits();
      });
    }
    if (unfencedLanes.size > 0 || !this.#hasRoom || request.window.sentCost + request.cost > limits.requestWindowBytes)
      return false;
    this.#sent.set(request.id, request);
    request.window.sentCost += request.cost;
    this.#session.stream.sendSoon(request.frame!);
    request.frame = undefined;
    request.operation.waitingFor = 'its handler';
    return true;
  }

  #sendWhatFits(): void {
    while (this.#replies.length > 0 && this.#hasRoom) {
      const { request, frame } = this.#replies.shift()!;
      this.#replyBytes -= frame.length;
      this.#incoming.delete(request.id);
      this.#incomingCost -= costOf(request.body.length);
      this.#session.stream.sendSoon(frame);
    }
    if (this.#unhandled.length > 0) this.#handleSoon();
    if (this.#ownWindow.waiting.size > 0) this.#sendWaiting(this.#ownWindow);
    if (this.#programWindow.waiting.size > 0) this.#sendWaiting(this.#programWindow);
  }

  #sendWaiting({ waiting }: Window): void {
    for (const request of waiting) {
      if (!this.#trySend(request)) break;
      waiting.delete(request);
    }
  }

  #giveUp(request: Outgoing): void {
    if (this.#sent.has(request.id))
      this.#session.stream.sendSoon(encode(FrameKind.programCancel, request.id, 0, '', ''));
    request.reject(request.operation.reason);
    // Those behind it may fit. One that the same abort is about to reject must not be sent first.
    if (request.window.waiting.delete(request)) queueMicrotask(() => this.#sendWhatFits());
  }

  #receiveReply({ body }: Frame): void {
    const request = this.#sent.get(idOf(body));
    if (!request) throw protocolError('a reply to no request');
    const status = body.readUInt16LE(ID_BYTES);
    const payload = body.subarray(HEAD_BYTES);
    const error = status === Status.done ? undefined : this.#errorOf(request.name, status, payload);
    this.#sent.delete(request.id);
    request.window.sentCost -= request.cost;
    if (!request.operation.expired) {
      if (error) request.reject(error);
      else request.resolve(payload);
    }
    if (request.window.waiting.size === 0) return;
    this.#sendWhatFits();
    if (performance.now() - this.#progressNotedAtMs < PROGRESS_INTERVAL_MS) return;
    this.#progressNotedAtMs = performance.now();
    for (const { operation } of request.window.waiting) operation.noteProgress();
  }

  #errorOf(name: string, status: number, payload: Buffer): FarlaneError {
    const { peerAddress } = this.#link;
    if (status === Status.noHandler) {
      const hint = 'The peer must call engine.handle() with that name first.';
      return new FarlaneError('UNSUPPORTED', `${peerAddress} has no handler for ${JSON.stringify(name)}`, { hint });
    }
    const { error } = decodeJson(failure, payload, "handler's error");
    const context = `the handler for ${JSON.stringify(name)} at ${peerAddress} failed`;
    if (!error) return new FarlaneError('REMOTE_ERROR', context, { hint: "The cause is in the peer's log." });
    const cause = fromWireError(error, peerAddress);
    return new FarlaneError('REMOTE_ERROR', `${context}: ${error.message}`, { hint: error.hint, cause });
  }

  #receiveRequest({ body }: Frame): void {
    const request = new Incoming(idOf(body), body);
    if (this.#incoming.has(request.id) || HEAD_BYTES + body.readUInt16LE(ID_BYTES) > body.length) {
      throw protocolError('a malformed request');
    }
    this.#incomingCost += costOf(body.length);
    if (this.#incomingCost > 2 * limits.requestWindowBytes)
      throw protocolError('more requests than its two windows hold');
    this.#incoming.set(request.id, request);
    this.#unhandled.push(request);
    this.#handleSoon();
  }

  #receiveCancel({ body }: Frame): void {
    // Its reply may have crossed this frame.
    const request = this.#incoming.get(idOf(body));
    if (request) request.abort(new FarlaneError('CLOSED', `${this.#link.peerAddress} has given up the request`));
  }

  /** Not at once, so that a cancel which came with its request is seen first. */
  #handleSoon(): void {
    if (this.#isHandlingScheduled) return;
    this.#isHandlingScheduled = true;
    queueMicrotask(() => {
      while (this.#unhandled.length > 0 && this.#replyBytes < WAITING_REPLY_BYTES)
        this.#handle(this.#unhandled.shift()!);
      this.#isHandlingScheduled = false;
    });
  }

  #handle(request: Incoming): void {
    const { body } = request;
    const payloadStart = HEAD_BYTES + body.readUInt16LE(ID_BYTES);
    const serve = request.isAborted ? undefined : this.#findHandler(body.toString('utf8', HEAD_BYTES, payloadStart));
    if (!serve) return this.#reply(request, Status.noHandler, '');
    serve(
      body.subarray(payloadStart),
      request,
      (reply) => this.#reply(request, Status.done, reply),
      (error) => this.#reply(request, Status.failed, JSON.stringify({ error: error && toWireError(error) })),
    );
  }

  #reply(request: Incoming, status: number, payload: string | Uint8Array): void {
    if (this.#session.hasEnded) return;
    const isWanted = !request.isAborted || status !== Status.done;
    const frame = encode(FrameKind.programReply, request.id, status, '', isWanted ? payload : '');
    this.#replyBytes += frame.length;
    this.#replies.push({ request, frame });
    this.#sendWhatFits();
  }
}

function idOf(body: Buffer): number {
  if (body.length < HEAD_BYTES) throw protocolError(`a frame of ${body.length} bytes, which has no room for its head`);
  return body.readUIntLE(0, ID_BYTES);
}
