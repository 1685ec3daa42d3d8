import {
  Deadline,
  decodeJson,
  FarlaneError,
  hasCode,
  isLoopbackHost,
  messageOf,
  signalOf,
  within,
} from '../core/index.js';
import { embeddedRequests, handlerNameOf, type BodyOf, type ReplyOf, type RequestType } from './embedded-messages.js';
import { EmbeddedService } from './embedded-service.js';
import { closed, serviceError, silent, unsupported } from './failures.js';
import type { MetadataSettings } from './options.js';
import { SilenceTimer } from './silence-timer.js';
import {
  nameAfter,
  SILENCE_LIMIT_MS,
  sortByKey,
  type Change,
  type EngineRequests,
  type Entry,
  type Holder,
  type Lease,
  type MetadataStore,
  type WatchListener,
} from './store.js';

/** A handshake has many steps, and all members may make theirs at once. */
const CONNECT_LIMIT_MS = 10_000;

type Ask = <Type extends RequestType>(type: Type, body: BodyOf<Type>, deadline: Deadline) => Promise<ReplyOf<Type>>;

class EmbeddedLease implements Lease {
  readonly batchSize = 500;
  readonly #ask: Ask;
  readonly #id: string;
  readonly #leaseMs: number;
  #name: Entry | undefined;
  #requestCount = 0;

  constructor(ask: Ask, id: string, leaseMs: number) {
    this.#ask = ask;
    this.#id = id;
    this.#leaseMs = leaseMs;
  }

  async begin(deadline: Deadline): Promise<void> {
    await this.#ask('begin', { ...this.#nextRequest(), leaseMs: this.#leaseMs }, deadline);
  }

  async claim(name: Entry, replacing: string | undefined, deadline: Deadline): Promise<Holder | undefined> {
    const { holder } = await this.#ask('claim', { ...this.#nextRequest(), name, replacing }, deadline);
    if (holder) return { value: holder.value, expiresInMs: holder.expiresInMs };
    this.#name = name;
    return undefined;
  }

  async write(changes: readonly Change[], deadline: Deadline): Promise<boolean> {
    const body = { ...this.#nextRequest(), changes: changes.map(([key, value]) => ({ key, value })) };
    const { isIntact } = await this.#ask('write', body, deadline);
    if (isIntact) this.#name = nameAfter(this.#name, changes);
    return isIntact;
  }

  async renew(deadline: Deadline): Promise<boolean> {
    return (await this.#ask('renew', this.#nextRequest(), deadline)).isIntact;
  }

  async end(deadline: Deadline): Promise<void> {
    if (this.#requestCount > 0) await this.#ask('end', this.#nextRequest(), deadline);
  }

  #nextRequest(): BodyOf<'renew'> {
    return { lease: this.#id, number: ++this.#requestCount, name: this.#name };
  }
}

/** The embedded service as a store. The head runs the service and calls it directly, and the others send it requests. */
export class EmbeddedStore implements MetadataStore {
  readonly kind = 'embedded';
  readonly #settings: MetadataSettings;
  readonly #engine: EngineRequests;
  /** Only in the head. */
  readonly #service: EmbeddedService | undefined;
  readonly #life = new Deadline('the connection');

  constructor(settings: MetadataSettings, engine: EngineRequests) {
    this.#settings = settings;
    this.#engine = engine;
    if (!settings.isHead) return;
    const service = (this.#service = new EmbeddedService());
    for (const type of Object.keys(embeddedRequests) as RequestType[]) {
      engine.handle(handlerNameOf(type), async (request) => {
        const body = decodeJson<BodyOf<RequestType>>(embeddedRequests[type][0], request, `${type} request`);
        return JSON.stringify(await service.answer(type, body));
      });
    }
  }

  async get(key: string, deadline: Deadline): Promise<Entry | undefined> {
    const { value } = await this.#ask('get', { key }, deadline);
    return value === undefined ? undefined : { key, value };
  }

  async put(key: string, value: string, deadline: Deadline): Promise<void> {
    await this.#ask('set', { key, value }, deadline);
  }

  async delete(key: string, deadline: Deadline): Promise<void> {
    await this.#ask('set', { key }, deadline);
  }

  async list(prefix: string, deadline: Deadline): Promise<Entry[]> {
    return sortByKey((await this.#listPages(prefix, deadline)).entries);
  }

  async watch(folder: string, heartbeatMs: number, listener: WatchListener, deadline: Deadline): Promise<void> {
    const listing = await this.#listPages(folder, deadline);
    listener.onListing(listing.entries);
    for (let { position } = listing; ;) {
      const reply = await this.#ask('events', { prefix: folder, position, waitMs: Math.ceil(heartbeatMs) }, deadline);
      if (!reply.events) throw serviceError(this.#settings, 'PEER_UNREACHABLE', 'has restarted, or has left us behind');
      listener.onEvents(reply.events);
      position = reply.position;
    }
  }

  swap(): Promise<boolean> {
    return Promise.reject(unsupported(this.#settings, 'compare and swap', 'etcd'));
  }

  createLease(markerKey: string): Lease {
    return new EmbeddedLease(this.#ask.bind(this), markerKey, this.#settings.leaseMs);
  }

  close(): void {
    this.#life.expire(closed(this.#settings));
    this.#service?.close();
  }

  /** The position is that of the first page, so that the events after it make up for what changed between pages. */
  async #listPages(prefix: string, deadline: Deadline): Promise<ReplyOf<'list'>> {
    const first = await this.#ask('list', { prefix, from: prefix }, deadline);
    for (let { next } = first; next !== undefined;) {
      const page = await this.#ask('list', { prefix, from: next }, deadline);
      first.entries.push(...page.entries);
      next = page.next;
    }
    return first;
  }

  async #ask<Type extends RequestType>(type: Type, body: BodyOf<Type>, caller: Deadline): Promise<ReplyOf<Type>> {
    this.#life.throwIfExpired();
    return within(caller, 'a request to the metadata service', Infinity, async (deadline) => {
      const stop = (): void => deadline.expire(this.#life.reason);
      this.#life.addListener(stop);
      try {
        if (this.#service) return await deadline.race(this.#service.answer(type, body));
        const reply = await this.#send(type, JSON.stringify(body), deadline);
        return decodeJson<ReplyOf<RequestType>>(embeddedRequests[type][1], reply, `${type} reply`);
      } catch (error) {
        throw deadline.expired ? deadline.reason : this.#translate(error);
      } finally {
        this.#life.removeListener(stop);
      }
    });
  }

  /** The connection is the one that the program uses too, and may close. Every request is safe to repeat. */
  async #send(type: RequestType, payload: string, deadline: Deadline): Promise<Buffer> {
    const waitFor = <Value>(answer: Promise<Value>, limitMs: number): Promise<Value> => {
      const timer = new SilenceTimer(limitMs, () => deadline.expire(silent(this.#settings, limitMs)));
      return deadline.race(answer).finally(() => timer[Symbol.dispose]());
    };
    const send = async (): Promise<Buffer> => {
      const head = await waitFor(this.#connect(deadline), CONNECT_LIMIT_MS);
      return waitFor(head.request(handlerNameOf(type), payload, { signal: signalOf(deadline) }), SILENCE_LIMIT_MS);
    };
    try {
      return await send();
    } catch (error) {
      if (deadline.expired || !hasCode(error, 'CLOSED', 'PEER_UNREACHABLE')) throw error;
      return send();
    }
  }

  /** The engine's limit on one dial also runs while this process stands still, so only our own limit ends the tries. */
  async #connect(deadline: Deadline): ReturnType<EngineRequests['connect']> {
    for (;;) {
      try {
        return await this.#engine.connect(this.#settings.endpoints[0]!);
      } catch (error) {
        if (deadline.expired || !hasCode(error, 'TIMEOUT')) throw error;
      }
    }
  }

  #translate(error: unknown): FarlaneError {
    const cause = hasCode(error, 'REMOTE_ERROR') && error.cause instanceof FarlaneError ? error.cause : error;
    const hint =
      "Check that `farlane cache serve` runs there, or an engine with `metadata: 'embedded'` (--metadata embedded).";
    const isElsewhere = this.#settings.endpoints.some(({ host }) => host !== '' && !isLoopbackHost(host));
    const reach = isElsewhere
      ? " Check the host's name too, and that it listens beyond loopback, as with --listen :PORT."
      : '';
    if (hasCode(cause, 'ACCESS_DENIED', 'LIMIT_EXCEEDED', 'PROTOCOL_ERROR', 'UNSUPPORTED')) {
      const isNoHead = cause.code === 'UNSUPPORTED' && cause.message.includes(handlerNameOf('get').slice(0, -3));
      return isNoHead
        ? serviceError(this.#settings, 'UNSUPPORTED', 'is an engine that runs no such service', hint)
        : serviceError(this.#settings, cause.code, `refused: ${cause.message}`, cause.hint);
    }
    return serviceError(
      this.#settings,
      'PEER_UNREACHABLE',
      `cannot be reached: ${messageOf(cause)}`,
      `${hint}${reach}`,
    );
  }
}
