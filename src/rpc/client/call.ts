import { performance } from 'node:perf_hooks';
import type { Message } from '@bufbuild/protobuf';
import { Deadline, FarlaneError, hasCode, IdTable } from '../../core/index.js';
import type { StreamEnd } from '../connection/stream-end.js';
import { MessageError, RpcError, Status, statusOf } from '../errors.js';
import { rpcLimits } from '../limits.js';
import { NO_FIELDS } from '../options.js';
import type { CallOptions, Reply } from '../types.js';
import type { Codec } from '../wire/codec.js';
import { Notice, stampOf, type Meta } from '../wire/meta.js';
import { Attempt, type AttemptOwner, type Outcome } from './attempt.js';
import type { Request } from './client-connection.js';
import type { Endpoint } from './endpoint.js';
import { errorInReply, failureOf, unreadableReply } from './failures.js';
import type { ClientSettings } from './options.js';
import type { Pool } from './pool.js';

/** A call's meta has 32 bits for it. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;
/** A call's meta is usually smaller than this. brpc counts it towards its limit. */
const META_BYTES = 4096;
/** With these statuses a server says that it has not run the handler. */
const refusals: readonly number[] = [
  Status.noService,
  Status.noMethod,
  Status.notAuthenticated,
  Status.stopping,
  Status.overLimit,
];
/** A Farlane server marks the statuses that come from a handler. Unmarked, these also mean that no handler ran. */
const farlaneRefusals: readonly number[] = [Status.rejected, Status.badRequest, Status.timedOut];
/** These count as faults of the server. A program's own statuses and bad requests do not. */
const faults: readonly number[] = [Status.internal, Status.timedOut, Status.stopping];

/** brpc puts a status in the text at each failure. So a second one shows a handler that passes on the failure of its own call. */
const isPassedOn = (errorText: string): boolean => errorText.split(/\[E\d+\]/, 3).length > 2;

const overlap = (one: Uint8Array, other: Uint8Array): boolean =>
  one.buffer === other.buffer &&
  one.byteOffset < other.byteOffset + other.length &&
  other.byteOffset < one.byteOffset + one.length;

/** Where a call that has failed may be tried again: nowhere, at a server that has not been tried, or at any. */
type Retry = 'never' | 'elsewhere' | 'anywhere';

/** What all calls of a method share. */
export interface Plan {
  readonly name: string;
  readonly route: Uint8Array;
  readonly input: Codec;
  readonly output: Codec;
  readonly isIdempotent: boolean;
}

export interface CallHost {
  readonly pool: Pool;
  readonly settings: ClientSettings;
  onCallEnd(call: Call): void;
}

/** One call, through all its tries. It extends `Deadline`, which saves an object for each call. */
export class Call extends Deadline implements AttemptOwner {
  /** Among the calls of its client. */
  id = 0;
  readonly timeoutMs: number;
  readonly endsAtMs: number;
  readonly promise: Promise<Reply>;
  #resolve!: (reply: Reply) => void;
  #reject!: (error: unknown) => void;
  readonly #host: CallHost;
  readonly #plan: Plan;
  readonly #request: Request;
  readonly #options: CallOptions;
  readonly #into: Buffer | undefined;
  #timer: NodeJS.Timeout | undefined;
  #attempt: Attempt | undefined;
  #backup: Attempt | undefined;
  #backupTimer: NodeJS.Timeout | undefined;
  #tried: Endpoint[] | undefined;
  /** Tries that have ended, while an RDMA device still reads the attachment for them. */
  #lettingGo: Promise<unknown> | undefined;
  #mayHaveRun = false;
  #hasEnded = false;

  constructor(host: CallHost, plan: Plan, request: Request, options: CallOptions, into: Buffer | undefined) {
    const timeoutMs = options.timeoutMs ?? host.settings.calls.timeoutMs;
    super(plan.name, { signal: options.signal });
    this.#host = host;
    this.#plan = plan;
    this.#request = request;
    this.#options = options;
    this.#into = into;
    this.timeoutMs = timeoutMs;
    this.endsAtMs = performance.now() + timeoutMs;
    this.promise = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }

  /** brpc hangs up on such a call, unless its limit was raised. */
  get isOverDefaultLimit(): boolean {
    return this.#request.message.length + this.#request.attachmentBytes + META_BYTES > rpcLimits.frameBytes;
  }

  start(): void {
    const { pool, settings } = this.#host;
    if (this.timeoutMs < 1) return this.#runOutUnsent();
    const endpoint = pool.pick(this.#options.key, undefined, true);
    if (!endpoint) return this.#fail(this.#describe(pool.noServer(), undefined));
    const backupAfterMs = this.#options.backupAfterMs ?? settings.calls.backupAfterMs;
    if (backupAfterMs !== undefined && this.#plan.isIdempotent)
      this.#backupTimer = setTimeout(() => this.#sendBackup(), backupAfterMs);
    (this.#attempt = new Attempt(this, endpoint)).start();
  }

  setTimer(): void {
    this.#timer ??= setTimeout(
      () => this.expire(this.timeoutError('ran out of time')),
      Math.max(1, Math.ceil(this.endsAtMs - performance.now())),
    );
  }

  /** The request, with the time that is left as its timeout. If none is left, the call ends. */
  requestNow(): Request | undefined {
    const nowMs = performance.now();
    // Rounding up alone would let a chain of quick calls pass on the same time for ever.
    const leftMs = Math.min(Math.floor(this.timeoutMs), Math.ceil(this.endsAtMs - nowMs));
    if (leftMs < 1) return void this.#runOutUnsent();
    this.#request.meta.timeoutMs = leftMs <= MAX_TIMEOUT_MS ? leftMs : 0;
    this.#request.meta.stamp = stampOf(nowMs);
    return this.#request;
  }

  /** That server has stopped answering. The call moves to another if it has not left, or is safe to run twice. */
  avoid(endpoint: Endpoint): void {
    const attempt = this.#attempt;
    if (attempt?.endpoint !== endpoint || this.#backup || !this.#hasRetries((this.#tried?.length ?? 0) + 1)) return;
    if (!attempt.canBeTakenBack) return this.#plan.isIdempotent ? this.#sendBackup() : undefined;
    const tried = [...(this.#tried ?? []), endpoint];
    const next = this.#host.pool.pick(this.#options.key, tried, false);
    if (!next) return;
    this.#tried = tried;
    this.#endAttempt(attempt, 'unknown');
    (this.#attempt = new Attempt(this, next)).start();
  }

  /** Only one try at a time may write to the caller's memory, and none over an attachment that may be sent again. */
  claimLanding(byteLength: number): Buffer | undefined {
    if (this.#into && this.#plan.isIdempotent && overlap(this.#into, this.#request.attachment)) return undefined;
    const isTaken = this.#attempt?.landing ?? this.#backup?.landing;
    return isTaken || !this.#into || byteLength > this.#into.length ? undefined : this.#into.subarray(0, byteLength);
  }

  /** A timeout, an abort, or the client's close. */
  override expire(reason: unknown): void {
    if (this.#hasEnded) return;
    const isAbort = this.#options.signal?.aborted === true && reason === this.#options.signal.reason;
    const isTimeout = !isAbort && hasCode(reason, 'TIMEOUT');
    const server = (this.#attempt ?? this.#backup)?.endpoint.address;
    this.#endOthers(isTimeout ? 'bad' : 'unknown');
    if (isAbort) return this.#fail(reason);
    const error = isTimeout
      ? new RpcError(Status.timedOut, `no reply came in ${Math.round(this.timeoutMs)} ms`)
      : (reason as FarlaneError);
    this.#fail(this.#describe(error, server));
  }

  onReply(attempt: Attempt, meta: Meta, message: Buffer, attachment: Buffer): void {
    if (meta.status !== 0) return this.#onRefusal(attempt, meta);
    const connection = attempt.connection!;
    const streams = this.#openStreams(attempt, meta);
    let decoded: Message;
    try {
      decoded = this.#plan.output.open(meta, message, attachment, connection.settings.maxFrameBytes);
    } catch (error) {
      const failure = unreadableReply(error);
      for (const stream of streams) stream.reset(failure);
      return this.#onFailure(attempt, failure, true, failure.code === 'LIMIT_EXCEEDED' ? 'good' : 'bad', 'never');
    }
    this.#endAttempt(attempt, 'good', true);
    this.#endOthers('unknown');
    const into = this.#into;
    const server = attempt.endpoint.address;
    if (into && attachment.length > into.length) {
      const error = new FarlaneError(
        'OUT_OF_RANGE',
        `the reply's attachment has ${attachment.length} bytes, and \`into\` only ${into.length}`,
      );
      for (const stream of streams) stream.reset(error);
      this.#mayHaveRun = true;
      return this.#fail(this.#describe(error, server, Status.badReply));
    }
    const fields = meta.fields ?? NO_FIELDS;
    const reply = { message: decoded, attachment, fields, streams, server, transport: connection.pipe.transport };
    if (into?.length && attachment !== attempt.landing) reply.attachment = into.subarray(0, attachment.copy(into));
    this.#end();
    if (this.#lettingGo) void this.#lettingGo.then(() => this.#resolve(reply));
    else this.#resolve(reply);
  }

  onBreak(attempt: Attempt, error: FarlaneError, mayHaveRun: boolean): void {
    if (mayHaveRun && this.isOverDefaultLimit && !attempt.connection!.isFarlane && error.code === 'PEER_UNREACHABLE') {
      const sizes = `it has ${this.#request.byteLength} bytes, and brpc's max_body_size is ${rpcLimits.frameBytes} by default`;
      const failure = new RpcError(
        Status.connectionFailed,
        `the server hung up, as on a request that is too large: ${sizes}`,
        {
          code: 'LIMIT_EXCEEDED',
          cause: error,
        },
      );
      return this.#onFailure(attempt, failure, true, 'unknown', 'never');
    }
    const where = error.code === 'ACCESS_DENIED' ? 'elsewhere' : 'anywhere';
    this.#onFailure(attempt, error, mayHaveRun, 'bad', !mayHaveRun || this.#plan.isIdempotent ? where : 'never');
  }

  onUnsendable(attempt: Attempt, error: FarlaneError): void {
    const failure =
      error instanceof MessageError ? new RpcError(Status.badRequest, error.message, { code: error.code }) : error;
    this.#onFailure(attempt, failure, false, 'unknown', statusOf(error) === Status.overcrowded ? 'anywhere' : 'never');
  }

  #onRefusal(attempt: Attempt, meta: Meta): void {
    const connection = attempt.connection!;
    const { status, errorText, notice } = meta;
    const error = errorInReply(meta);
    const isHandlers =
      notice === Notice.hasRun ||
      (!connection.isFarlane && isPassedOn(errorText)) ||
      (status === Status.notAuthenticated && connection.isAccepted);
    const isRefusal =
      !isHandlers && (refusals.includes(status) || (connection.isFarlane && farlaneRefusals.includes(status)));
    if (isRefusal && status === Status.stopping) attempt.endpoint.onGoAway(connection);
    if (isRefusal && status === Status.notAuthenticated)
      attempt.endpoint.onGoAway(connection, (connection.refusal = error));
    const isBusy = status === Status.stopping || status === Status.overLimit;
    const outcome = faults.includes(status) ? 'bad' : isBusy ? 'unknown' : 'good';
    // A request that one server cannot read, or has no time left for, would fare no better at the next.
    const isOwnFault = status === Status.badRequest || status === Status.timedOut;
    const retry = isBusy && this.#plan.isIdempotent ? 'anywhere' : isRefusal && !isOwnFault ? 'elsewhere' : 'never';
    this.#onFailure(attempt, error, !isRefusal, outcome, retry);
  }

  #hasRetries(triedCount: number): boolean {
    return triedCount <= (this.#options.maxRetries ?? this.#host.settings.calls.maxRetries);
  }

  #runOutUnsent(): void {
    const server = (this.#attempt ?? this.#backup)?.endpoint.address;
    this.#endOthers('unknown');
    const error = new RpcError(
      Status.timedOut,
      `its ${Math.round(this.timeoutMs)} ms were over before it could be sent`,
    );
    this.#fail(this.#describe(error, server));
  }

  #onFailure(attempt: Attempt, error: FarlaneError, mayHaveRun: boolean, outcome: Outcome, retry: Retry): void {
    this.#endAttempt(attempt, outcome);
    this.#mayHaveRun ||= mayHaveRun;
    const tried = (this.#tried ??= []);
    tried.push(attempt.endpoint);
    if (this.#attempt ?? this.#backup) return;
    const mayRetry = retry !== 'never' && this.#hasRetries(tried.length);
    const next = mayRetry ? this.#host.pool.pick(this.#options.key, tried, retry === 'anywhere') : undefined;
    // A second dial at once would fail as the first did.
    const isPointless = next !== undefined && !attempt.connection && !next.isFit && tried.includes(next);
    if (!next || isPointless) return this.#fail(this.#describe(error, attempt.endpoint.address));
    (this.#attempt = new Attempt(this, next)).start();
  }

  #sendBackup(): void {
    if (this.#backup || !this.#attempt) return;
    const endpoint = this.#host.pool.pick(this.#options.key, [...(this.#tried ?? []), this.#attempt.endpoint], false);
    if (endpoint) (this.#backup = new Attempt(this, endpoint)).start();
  }

  #openStreams({ streams }: Attempt, { streams: offer }: Meta): readonly StreamEnd[] {
    if (streams.length === 0) return streams;
    const accepted = streams.slice(0, offer?.ids.length ?? 0);
    streams[0]!.onNestedReply = undefined;
    accepted.forEach((stream, index) => stream.open(offer!, index));
    for (const stream of streams.slice(accepted.length)) stream.fail(new FarlaneError('CLOSED', 'it was declined'));
    return accepted;
  }

  #endAttempt(attempt: Attempt, outcome: Outcome, keepsStreams = false): void {
    if (attempt === this.#attempt) this.#attempt = undefined;
    else this.#backup = undefined;
    const lettingGo = attempt.end(outcome, keepsStreams);
    if (lettingGo) this.#lettingGo = Promise.all([this.#lettingGo, lettingGo]);
  }

  #endOthers(outcome: Outcome): void {
    for (let attempt; (attempt = this.#attempt ?? this.#backup);) {
      this.#endAttempt(attempt, outcome);
      this.#mayHaveRun ||= attempt.mayHaveBeenSent;
    }
  }

  #describe(error: FarlaneError, server: string | undefined, status?: number): RpcError {
    return failureOf({ name: this.#plan.name, server, mayHaveRun: this.#mayHaveRun }, error, status);
  }

  #end(): void {
    this.#hasEnded = true;
    this[Symbol.dispose]();
    if (this.#timer) clearTimeout(this.#timer);
    if (this.#backupTimer) clearTimeout(this.#backupTimer);
    this.#host.onCallEnd(this);
  }

  #fail(error: unknown): void {
    this.#end();
    if (this.#lettingGo) void this.#lettingGo.then(() => this.#reject(error));
    else this.#reject(error);
  }
}

const ROUND_MS = 250;

/** A client's calls in flight. Most end long before their deadline, so each gets a timer only once that is near. */
export class Calls extends IdTable<Call> {
  #timer: NodeJS.Timeout | undefined;

  override add(call: Call): void {
    super.add(call);
    if (call.timeoutMs <= 2 * ROUND_MS) call.setTimer();
    else this.#timer ??= setTimeout(this.#makeRound, ROUND_MS).unref();
  }

  readonly #makeRound = (): void => {
    const nearMs = performance.now() + 2 * ROUND_MS;
    for (const call of this) if (call.endsAtMs <= nearMs) call.setTimer();
    if (this.size > 0) this.#timer!.refresh();
    else this.#timer = undefined;
  };
}
