import type { Message } from '@bufbuild/protobuf';
import { Deadline } from '../../core/deadline.js';
import { FarlaneError, hasCode, messageOf, printable } from '../../core/errors.js';
import type { StreamEnd } from '../connection/stream-end.js';
import { RpcError, Status, statusOf } from '../errors.js';
import { rpcLimits } from '../limits.js';
import { NO_FIELDS } from '../options.js';
import type { CallOptions, Reply } from '../types.js';
import type { Codec } from '../wire/codec.js';
import { Notice, type Meta } from '../wire/meta.js';
import { Attempt, type Outcome } from './attempt.js';
import type { Request } from './client-connection.js';
import type { Endpoint } from './endpoint.js';
import type { ClientSettings } from './options.js';
import type { Pool } from './pool.js';

const MAX_TIMEOUT_MS = 2 ** 31 - 1;
const LARGE_CALL_HINT = "The call may be over the server's `maxFrameBytes`, which is 64 MiB unless it was raised.";
/** With these a server says that it has not run the handler. */
const refusals: readonly number[] = [
  Status.noService,
  Status.noMethod,
  Status.notAuthenticated,
  Status.stopping,
  Status.overLimit,
];
/** These speak against the server, where a program's own statuses and bad requests do not. */
const faults: readonly number[] = [Status.internal, Status.timedOut, Status.stopping];

const overlap = (one: Uint8Array, other: Uint8Array): boolean =>
  one.buffer === other.buffer &&
  one.byteOffset < other.byteOffset + other.length &&
  other.byteOffset < one.byteOffset + one.length;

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

/** One call, through all its tries. It is its own deadline. */
export class Call extends Deadline {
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
  /** Tries that have ended, while a card still reads the attachment for them. */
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

  start(): void {
    const { pool, settings } = this.#host;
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

  /** With the time that is left. */
  requestNow(): Request {
    const leftMs = Math.max(1, Math.ceil(this.endsAtMs - performance.now()));
    this.#request.meta.timeoutMs = leftMs <= MAX_TIMEOUT_MS ? leftMs : 0;
    return this.#request;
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
      if (hasCode(error, 'PROTOCOL_ERROR')) connection.end(error);
      const failure = new RpcError(Status.badReply, `cannot read the reply: ${messageOf(error)}`, { cause: error });
      for (const stream of streams) stream.reset(failure);
      return this.#onFailure(attempt, failure, true, 'bad', false);
    }
    this.#endAttempt(attempt, 'good', true);
    this.#endOthers('unknown');
    const [into, server] = [this.#into, attempt.endpoint.address];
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
    this.#onFailure(
      attempt,
      error,
      mayHaveRun,
      'bad',
      (!mayHaveRun || this.#plan.isIdempotent) && error.code !== 'ACCESS_DENIED',
    );
  }

  onUnsendable(attempt: Attempt, error: FarlaneError): void {
    this.#onFailure(attempt, error, false, 'unknown', statusOf(error) === Status.overcrowded);
  }

  #onRefusal(attempt: Attempt, { status, errorText, notice }: Meta): void {
    const connection = attempt.connection!;
    const error = new RpcError(status, `${printable(errorText) || 'no reason was given'} (status ${status})`);
    const isHandlers = notice === Notice.hasRun || (status === Status.notAuthenticated && connection.isAccepted);
    // In a brpc server, only the program's own code rejects.
    const isRefusal =
      !isHandlers && (refusals.includes(status) || (status === Status.rejected && connection.isFarlane));
    if (isRefusal && status === Status.stopping) attempt.endpoint.onGoAway(connection);
    if (isRefusal && status === Status.notAuthenticated)
      attempt.endpoint.onGoAway(connection, (connection.refusal = error));
    const isBusy = status === Status.stopping || status === Status.overLimit;
    const outcome = faults.includes(status) ? 'bad' : isBusy ? 'unknown' : 'good';
    this.#onFailure(attempt, error, !isRefusal, outcome, isBusy && this.#plan.isIdempotent);
  }

  #onFailure(attempt: Attempt, error: FarlaneError, mayHaveRun: boolean, outcome: Outcome, mayRetry: boolean): void {
    const { pool, settings } = this.#host;
    this.#endAttempt(attempt, outcome);
    this.#mayHaveRun ||= mayHaveRun;
    const tried = (this.#tried ??= []);
    tried.push(attempt.endpoint);
    if (this.#attempt ?? this.#backup) return;
    const hasTries = tried.length <= (this.#options.maxRetries ?? settings.calls.maxRetries);
    const next = mayRetry && hasTries ? pool.pick(this.#options.key, tried, true) : undefined;
    // A second dial at once would fail as the first did.
    const isPointless = next !== undefined && !attempt.connection && !next.isFit && tried.includes(next);
    if (!next || isPointless) return this.#fail(this.#describe(error, attempt.endpoint.address));
    (this.#attempt = new Attempt(this, next)).start();
  }

  #sendBackup(): void {
    const endpoint = this.#host.pool.pick(this.#options.key, [...(this.#tried ?? []), this.#attempt!.endpoint], false);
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

  #describe(error: FarlaneError, server: string | undefined, status = statusOf(error)): RpcError {
    const mayHaveRun = this.#mayHaveRun;
    const where = server === undefined ? '' : ` at ${server}`;
    const message = `${this.#plan.name}${where} failed, and ${mayHaveRun ? 'may have run' : 'did not run'}: ${error.message}`;
    const cause = error instanceof RpcError ? error.cause : error;
    // A server hangs up on a call that is over its limit, and cannot say why.
    const isLarge = this.#request.attachment.length >= rpcLimits.frameBytes;
    const hint = error.hint ?? (isLarge && status === Status.connectionFailed ? LARGE_CALL_HINT : undefined);
    return new RpcError(status, message, { code: error.code, hint, cause, mayHaveRun, server });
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
