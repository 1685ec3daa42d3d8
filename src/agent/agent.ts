import type { Server, Socket } from 'node:net';
import * as v from 'valibot';
import {
  addon,
  attempt,
  deferred,
  descriptorOf,
  FarlaneError,
  ignore,
  quote,
  whole,
  type WaitOptions,
} from '../core/index.js';
import { readMetadata, urlToShow } from '../metadata/index.js';
import type { Engine, EngineOptions, Labels } from '../transfer/index.js';
import { cacheOperations } from './caches.js';
import { Connection } from './connection.js';
import { PROTOCOL_VERSION, type Frame } from './frames.js';
import { Lenders } from './lenders.js';
import { listenLocally } from './listener.js';
import { memoryOperations } from './memory.js';
import { operation, unchecked, type Operation, type Reply } from './operation.js';
import { Session } from './session.js';
import { storeOperations } from './store/operations.js';
import { transferOperations } from './transfers/operations.js';

export type StartEngine = (options: EngineOptions) => Promise<Engine>;

const request = v.object({ op: v.string(), timeoutMs: unchecked<number | null | undefined>() });
const hello = v.object({
  op: v.literal('hello'),
  version: v.number(),
  session: v.optional(v.string()),
  engine: v.optional(v.record(v.string(), v.unknown()), {}),
});

const operations = new Map<string, Operation>(
  Object.entries({
    ...memoryOperations,
    ...cacheOperations,
    ...storeOperations,
    ...transferOperations,
    members: operation({ labels: unchecked<Labels | undefined>() }, async ({ labels }, { session, wait }) => ({
      members: await session.engine.members({ labels, ...wait }),
    })),
    metrics: operation({}, async (_, { session }) => ({ text: await session.engine.metrics() })),
    release: operation(
      { resource: whole(), handOver: v.optional(v.boolean(), true) },
      async ({ resource, handOver }, { session, wait }) => {
        await session.release(resource, handOver ? wait : { ...wait, handOver });
        return {};
      },
    ),
    close: operation({}, async (_, { session, wait }) => {
      await session.close(wait);
      return {};
    }),
  }),
);

/** A client that names another cluster, or another name in it, must not be served by this engine without a word. */
function checkSuits(engine: Engine, { metadata, name }: EngineOptions): void {
  const ours = engine.metadata?.url;
  const settings = metadata === undefined ? undefined : readMetadata(metadata, undefined);
  const wanted =
    settings && urlToShow(settings.isHead ? `farlane://${engine.address}` : settings.shown, settings.prefix);
  const spelled = (url: string | undefined): string | undefined => url?.replaceAll('localhost:', '127.0.0.1:');
  const hint =
    "Start the agent with that setting, leave it out here, or unset FARLANE_AGENT for an agent of this process's own.";
  if (wanted !== undefined && spelled(wanted) !== spelled(ours)) {
    const message = `the host's agent has ${ours ? `the metadata service ${ours}` : 'no metadata service'}, and not ${wanted}`;
    throw new FarlaneError('INVALID_ARGUMENT', message, { hint });
  }
  if (name !== undefined && name !== engine.name) {
    throw new FarlaneError('INVALID_ARGUMENT', `the host's agent is not named ${quote(name)}`, {
      hint,
    });
  }
}

/** Serves an engine and what stands on it to other processes of this user. */
export class Agent implements AsyncDisposable {
  #engine: Engine | undefined;
  readonly #startEngine: StartEngine | undefined;
  readonly #lenders: Lenders | undefined;
  readonly #sessions = new Map<string, Session>();
  /** With the session that each has joined. */
  readonly #connections = new Map<Connection, Session | undefined>();
  readonly #deserted = deferred();
  #server: Server | undefined;
  #owner: Connection | undefined;

  private constructor(engine: Engine | StartEngine) {
    if (typeof engine === 'function') this.#startEngine = engine;
    else [this.#engine, this.#lenders] = [engine, new Lenders(engine)];
  }

  /** Serves any number of clients. The engine stays the caller's, and what the agent lends closes with it. */
  static async forHost(engine: Engine, path: string): Promise<Agent> {
    return new Agent(engine).#listen(path);
  }

  /** Serves the first that connects, with an engine of the options that it gives. `listener` is a listening socket. */
  static async forOneClient(listener: number, startEngine: StartEngine): Promise<Agent> {
    return new Agent(startEngine).#listen(listener);
  }

  /** Resolves when the one client has gone. */
  get deserted(): Promise<void> {
    return this.#deserted.promise;
  }

  async lend(name: string, lendBytes: number): Promise<void> {
    await this.#lenders?.lend(name, lendBytes);
  }

  async close(options: WaitOptions = {}): Promise<void> {
    this.#server?.close();
    await Promise.all([...this.#sessions.values()].map((session) => session.close(options)));
    for (const connection of this.#connections.keys()) connection.cancel();
    await Promise.all([...this.#connections.keys()].map(({ ended }) => ended));
    if (!this.#lenders) await this.#engine?.close(options);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #listen(place: string | number): Promise<this> {
    this.#server = await listenLocally(place, (socket) => this.#accept(socket));
    return this;
  }

  #accept(socket: Socket): void {
    if (!addon.socketHasSameUser(descriptorOf(socket))) return void socket.destroy();
    const connection: Connection = new Connection(socket, (frame) => this.#serve(frame, connection));
    this.#connections.set(connection, undefined);
    void connection.ended.then(() => this.#connections.delete(connection));
    if (this.#lenders || this.#owner) return;
    this.#owner = connection;
    void connection.ended.then(this.#deserted.resolve);
  }

  #serve({ body, binary }: Frame, connection: Connection): Reply | Promise<Reply> {
    const session = this.#connections.get(connection);
    if (!session) return this.#greet(body, connection);
    const run = v.is(request, body) && operations.get(body.op);
    if (!run)
      throw new FarlaneError(
        'UNSUPPORTED',
        `the agent knows only these requests: ${[...operations.keys()].join(', ')}`,
      );
    if (session.isClosed && body.op !== 'close')
      throw new FarlaneError('CLOSED', 'the connection to the agent is closed');
    return run(body, { session, binary, wait: { signal: connection.signal, timeoutMs: body.timeoutMs ?? undefined } });
  }

  async #greet(body: unknown, connection: Connection): Promise<Reply> {
    const greeting = v.safeParse(hello, body);
    if (!greeting.success) throw new FarlaneError('PROTOCOL_ERROR', 'the first request must be a hello');
    const { version, session: token, engine: options } = greeting.output;
    if (version !== PROTOCOL_VERSION) {
      const message = `the agent speaks version ${PROTOCOL_VERSION} of its protocol, and the client ${version}`;
      throw new FarlaneError('UNSUPPORTED', message, {
        hint: 'Install the same release of Farlane for Node and for Python.',
      });
    }
    const session = token === undefined ? await this.#begin(options, connection) : this.#sessions.get(token);
    if (!session) throw new FarlaneError('CLOSED', 'the connection to the agent is closed');
    if (this.#connections.has(connection)) this.#connections.set(connection, session);
    const { id, name, address, transports, metadata } = session.engine;
    return { session: session.token, engine: { id, name, address, transports, metadata: metadata?.url } };
  }

  async #begin(options: EngineOptions, connection: Connection): Promise<Session> {
    if (this.#lenders) checkSuits(this.#engine!, options);
    else if (connection === this.#owner)
      this.#engine ??= await this.#startEngine!({ ...options, signal: connection.signal });
    else throw new FarlaneError('ACCESS_DENIED', 'this agent belongs to another process');
    connection.signal.throwIfAborted();
    const descriptors = attempt('cannot begin the session', () => addon.pairLocal(descriptorOf(connection.socket)));
    const session = new Session(this.#engine!, this.#lenders, descriptors);
    this.#sessions.set(session.token, session);
    connection.ended.then(() => this.#end(session)).catch(ignore);
    return session;
  }

  async #end(session: Session): Promise<void> {
    const connections = [...this.#connections].flatMap(([connection, joined]) =>
      joined === session ? connection : [],
    );
    for (const connection of connections) connection.cancel();
    await Promise.all([session.close(), ...connections.map(({ ended }) => ended)]);
    // A request that was under way may have shared more.
    await session.memory.close();
    this.#sessions.delete(session.token);
  }
}
