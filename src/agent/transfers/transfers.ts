import { Deadline, ignore, signalOf, STALL_LIMIT_MS } from '../../core/index.js';
import { Service, type Engine, type Peer, type Region } from '../../transfer/index.js';
import { CopyQueue } from './copies.js';
import { schemas, SERVICE_NAME, type Schemas } from './messages.js';
import { Registry } from './registry.js';
import { Staging } from './staging.js';
import { Target } from './target.js';

/** One client's transfers by address, in both roles. Peers name it by its engine, so an engine has only one. */
export class Transfers {
  readonly copies = new CopyQueue();
  readonly registry: Registry;
  readonly #engine: Engine;
  readonly #service: Service<Schemas>;
  readonly #byPeer = new WeakMap<Peer, Target>();
  readonly #byName = new Map<string, Target>();

  constructor(engine: Engine, slots: readonly Region[]) {
    this.#engine = engine;
    this.registry = new Registry(this.copies, (peer) => this.#service.ask(peer, 'forget', {}));
    const staging = new Staging(slots, this.registry, this.copies);
    this.#service = new Service(engine, SERVICE_NAME, schemas, {
      list: (_, from) => ({ registrations: this.registry.listFor(from) }),
      forget: (_, from) => {
        this.#byPeer.get(from)?.forgetTable();
        return {};
      },
      drop: ({ token }, from) => {
        staging.drop(token, from);
        return {};
      },
      stage: async (request, from, { signal }) => {
        // An initiator that is stopped cancels nothing, and must not keep our slots.
        using deadline = new Deadline('the copy at the owner', { signal, timeoutMs: STALL_LIMIT_MS });
        return await staging.serve(request, from, deadline);
      },
    });
  }

  /** After a restart it is another target, of which nothing is known. */
  async target(name: string, deadline: Deadline): Promise<Target> {
    const known = this.#byName.get(name);
    if (known && !known.peer.isClosed) return known;
    const peer = await this.#engine.connect(name, { signal: signalOf(deadline) });
    const target = this.#byPeer.get(peer) ?? new Target(peer);
    this.#byPeer.set(peer, target);
    this.#byName.set(name, target);
    peer.closed.then(() => this.#byName.get(name) === target && this.#byName.delete(name)).catch(ignore);
    return target;
  }

  /** The grants close with the client's memory. */
  close(): Promise<void> {
    this.#service.close();
    this.copies.close();
    return Promise.resolve();
  }
}
