import type { DescMessage, Message, MessageInitShape } from '@bufbuild/protobuf';
import { Condition, deferred, FarlaneError, hasCode, messageOf, printable } from '../../core/index.js';
import { MessageError, RpcError, Status } from '../errors.js';
import { rpcLimits } from '../limits.js';
import { UnsentReply } from '../streaming/handlers.js';
import { serverCalls, traceHandler, traceOutcome } from '../tracing.js';
import type { ServerSettings } from './options.js';
import type { Route, Routes } from './routes.js';
import type { ServerCall } from './server-call.js';

type Answer = MessageInitShape<DescMessage>;

/** Anything can be thrown, also an object that `String` chokes on. */
const textOf = (error: unknown): string =>
  typeof error === 'object' && !(error instanceof Error) ? 'it threw something that is no Error' : messageOf(error);

/** What a handler throws when its signal aborts, or a call or stream of its own fails for that reason. */
const isFromGivingUp = (error: unknown): boolean =>
  error instanceof FarlaneError || (error instanceof Error && error.name === 'AbortError');

/** Admits calls and runs their handlers, whichever way they came. */
export class Dispatcher {
  readonly routes: Routes;
  runningCount = 0;
  isStopping = false;
  readonly #settings: ServerSettings;
  readonly #idle = new Condition();
  /** Without `onError`: what has failed, and been warned of. */
  readonly #warned = new Set<string>();

  constructor(settings: ServerSettings) {
    this.#settings = settings;
    this.routes = settings.routes;
  }

  /** Throws the `RpcError` that the caller is to get. A call that passes must be run in the same tick. */
  admit(service: string, method: string, isStopping = this.isStopping): Route {
    const route = this.routes.find(service, method);
    const { maxConcurrency, limiters } = this.#settings;
    const limiter = limiters?.get(route);
    const isMethodFull = limiter !== undefined && route.runningCount >= limiter.maxConcurrency;
    if (!isStopping && !isMethodFull && this.runningCount < maxConcurrency) return route;
    route.errorCount++;
    if (isStopping) throw new RpcError(Status.stopping, 'the server is stopping');
    if (isMethodFull) {
      limiter.noteRefusal?.();
      throw new RpcError(Status.overLimit, `${route.name} is at its limit of ${limiter.maxConcurrency} calls at once`);
    }
    throw new RpcError(Status.overLimit, `the server is at its limit of ${maxConcurrency} calls at once`);
  }

  /** Resolves with what the hook returned, and rejects with an `RpcError` if it refuses. */
  async authenticate(credentials: Buffer, peerAddress: string): Promise<unknown> {
    const { authenticate } = this.#settings;
    if (!authenticate) return undefined;
    let principal: unknown;
    const late = deferred<never>();
    const lateness = `it did not finish in ${rpcLimits.authenticateMs} ms`;
    // A hook that hangs must not keep the process of a closed server alive.
    const timer = setTimeout(
      () => late.reject(new FarlaneError('TIMEOUT', lateness)),
      rpcLimits.authenticateMs,
    ).unref();
    try {
      principal = await Promise.race([authenticate(credentials, { peerAddress }), late.promise]);
    } catch (error) {
      // Only what is meant for the caller: another error may quote a secret.
      if (error instanceof RpcError && !error.isFromCall) throw new RpcError(Status.notAuthenticated, error.message);
      this.report(error, undefined);
      if (hasCode(error, 'TIMEOUT'))
        throw new RpcError(Status.notAuthenticated, 'the credentials could not be checked in time');
    } finally {
      clearTimeout(timer);
    }
    if (!principal) throw new RpcError(Status.notAuthenticated, 'the credentials were refused');
    return principal;
  }

  /** A handler that returns no promise is answered within this call. */
  run(call: ServerCall, request: Message): void {
    if (serverCalls.hasSubscribers) this.#runTraced(call, request);
    else this.#run(call, request);
  }

  #runTraced(call: ServerCall, request: Message): void {
    traceHandler((call.traced = { context: call, request }), () => this.#run(call, request));
  }

  #run(call: ServerCall, request: Message): void {
    this.runningCount++;
    call.route.runningCount++;
    let result: Answer | Promise<Answer>;
    try {
      result =
        this.#settings.interceptors.length === 0
          ? call.route.handler(request, call)
          : this.#intercept(0, call, request);
    } catch (error) {
      return this.#fail(call, error);
    }
    if (typeof (result as Partial<Promise<Answer>> | undefined)?.then !== 'function')
      return this.#succeed(call, result as Answer);
    (result as Promise<Answer>).then(
      (answer) => this.#succeed(call, answer),
      (error: unknown) =>
        error instanceof UnsentReply ? this.#failToSend(call, error.cause) : this.#fail(call, error),
    );
  }

  idle(): Promise<void> {
    return this.runningCount === 0 ? Promise.resolve() : this.#idle.next();
  }

  async #intercept(index: number, call: ServerCall, request: Message): Promise<Answer> {
    const interceptor = this.#settings.interceptors[index];
    if (!interceptor) return call.route.handler(request, call);
    return interceptor(request, call, (passed) => this.#intercept(index + 1, call, passed));
  }

  #succeed(call: ServerCall, answer: Answer): void {
    call.end();
    try {
      call.origin.answer(call, answer);
    } catch (error) {
      return this.#failToSend(call, error);
    }
    if (call.traced) traceOutcome(call.traced, { result: answer });
    this.#count(call, true);
  }

  #failToSend(call: ServerCall, error: unknown): void {
    const failure = new FarlaneError('INVALID_ARGUMENT', `cannot send its reply: ${textOf(error)}`, { cause: error });
    if (!(error instanceof MessageError)) return this.#fail(call, failure);
    this.report(failure, call);
    const status = error.code === 'LIMIT_EXCEEDED' ? Status.badReply : Status.internal;
    this.#fail(call, new RpcError(status, `cannot send the reply: ${error.message}`, { cause: error }));
  }

  #fail(call: ServerCall, error: unknown): void {
    call.end();
    call.route.errorCount++;
    const refusal = this.#refusalFor(call, error);
    call.origin.refuse(call, refusal);
    if (call.traced) traceOutcome(call.traced, { error: refusal });
    this.#count(call, false);
  }

  #refusalFor(call: ServerCall, error: unknown): RpcError {
    if (error instanceof RpcError && !error.isFromCall) return error;
    const isOutOfTime = call.timeoutMs !== undefined && call.timeoutMs < 1;
    if (!(isOutOfTime || call.abandonment) || !isFromGivingUp(error)) this.report(error, call);
    if (isOutOfTime) return new RpcError(Status.timedOut, `the caller's ${call.meta.timeoutMs} ms are over`);
    // The error's text may hold a path, a query or a password.
    if (hasCode(error, 'TIMEOUT')) return new RpcError(Status.timedOut, 'the handler failed: it ran out of time');
    return new RpcError(Status.internal, "the handler failed; the server's `onError` has the cause");
  }

  report(error: unknown, call: ServerCall | undefined, subject = 'authenticate'): void {
    const { onError } = this.#settings;
    const what = call ? `the handler of ${call.route.name}` : subject;
    if (onError) queueMicrotask(() => onError(error, call));
    else if (!this.#warned.has(what)) {
      this.#warned.add(what);
      const detail = 'This is said once. Give the server `onError` to see every failure.';
      process.emitWarning(`Farlane: ${what} failed: ${printable(textOf(error))}`, {
        code: 'FARLANE_HANDLER_FAILED',
        detail,
      });
    }
  }

  #count({ route, startedAtMs }: ServerCall, hasSucceeded: boolean): void {
    const nowMs = performance.now();
    route.latencies.record((nowMs - startedAtMs) * 1000);
    this.#settings.limiters?.get(route)?.noteEnd?.(startedAtMs, nowMs, hasSucceeded);
    route.runningCount--;
    if (--this.runningCount === 0) this.#idle.announce();
  }
}
