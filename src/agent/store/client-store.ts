import { createHash } from 'node:crypto';
import { FarlaneError, finishAll, ignore, randomId, type WaitOptions } from '../../core/index.js';
import type { Fetched, Store } from '../../store/index.js';
import type { Engine, Region } from '../../transfer/index.js';
import type { Resource, Session } from '../session.js';

const stores = new WeakMap<Engine, Promise<Store>>();
const clientStores = new WeakMap<Session, ClientStore>();

/** An agent whose clients use only the cache never loads the store. */
function storeOf(engine: Engine): Promise<Store> {
  let store = stores.get(engine);
  if (!store) {
    stores.set(engine, (store = import('../../store/index.js').then(({ Store }) => Store.open(engine))));
    store.catch(() => stores.delete(engine));
  }
  return store;
}

/** The views of a request's pieces, and the regions that they lie in. */
export function viewsOf(session: Session, binary: Buffer, count: number): { views: Buffer[]; regions: Region[] } {
  const { regions, ranges } = session.memory.locate(binary);
  if (ranges.length !== 3 * count)
    throw new FarlaneError('INVALID_ARGUMENT', `the request has ${count} tensors and ${ranges.length / 3} pieces`);
  const viewAt = (at: number): Buffer => regions[ranges[at]!]!.view(ranges[at + 1], ranges[at + 2]);
  return { views: Array.from({ length: count }, (_, index) => viewAt(3 * index)), regions };
}

/** What one client has in the engine's store, which all clients of the agent share. */
export class ClientStore implements Resource {
  /** Owns the client's holdings, and is the worker that `waitForReplicas` counts. */
  readonly id = randomId();
  readonly #session: Session;
  /** Under which it may have published, pulled or seeded. */
  readonly #names = new Set<string>();
  /** By the memory that they were fetched into. */
  readonly #replicas = new Map<string, { fetched: Fetched; regions: Region[] }>();
  readonly #publicationCounts = new WeakMap<Region, number>();
  #isClosed = false;

  private constructor(session: Session) {
    this.#session = session;
    session.add(this);
    session.memory.beforeFree = (region) => this.#dropFetched(({ regions }) => regions.includes(region));
  }

  static of(session: Session): ClientStore {
    if (!clientStores.has(session)) clientStores.set(session, new ClientStore(session));
    return clientStores.get(session)!;
  }

  get store(): Promise<Store> {
    return storeOf(this.#session.engine);
  }

  /** Runs a call that leaves something on offer, which ends with the client. */
  async offer<Result>(name: string, call: (store: Store, owner: string) => Promise<Result>): Promise<Result> {
    const result = await call(await this.store, this.id);
    this.#names.add(name);
    if (this.#isClosed) await this.close();
    return result;
  }

  /** Notes that the store reads the regions. Gives what to call when it no longer does, which is safe to call twice. */
  retain(regions: Region[]): () => void {
    const add = (region: Region, count: number): unknown =>
      this.#publicationCounts.set(region, (this.#publicationCounts.get(region) ?? 0) + count);
    const retained = [...regions];
    for (const region of retained) add(region, 1);
    return () => retained.splice(0).forEach((region) => add(region, -1));
  }

  isPublished(region: Region): boolean {
    return Boolean(this.#publicationCounts.get(region));
  }

  /** It takes the place of the last fetch into the same pieces. */
  async serve(fetched: Fetched, pieces: Buffer, regions: Region[]): Promise<void> {
    if (this.#isClosed || regions.some(({ isClosed }) => isClosed)) return fetched.close();
    const key = createHash('sha256').update(pieces).digest('base64');
    const earlier = this.#replicas.get(key);
    this.#replicas.set(key, { fetched, regions });
    await earlier?.fetched.close();
  }

  async withdraw(name: string, wait: WaitOptions): Promise<boolean> {
    return (await this.store).withdraw(name, { ...wait, owner: this.id });
  }

  async dropReplica(name: string, wait: WaitOptions): Promise<boolean> {
    const wasPulled = await (await this.store).dropReplica(name, { ...wait, owner: this.id });
    return (await this.#dropFetched(({ fetched }) => fetched.name === name, wait)) || wasPulled;
  }

  async close(wait: WaitOptions = {}): Promise<void> {
    this.#isClosed = true;
    // The store of a client's own agent ends with it, and first lets peers that are fetching finish.
    if (!this.#session.lenders) return (await this.store).close(wait);
    const drops = [...this.#names].flatMap((name) => [this.withdraw(name, wait), this.dropReplica(name, wait)]);
    await finishAll([...drops, this.#dropFetched(() => true, wait)]).catch(ignore);
  }

  async #dropFetched(
    isChosen: (replica: { fetched: Fetched; regions: Region[] }) => boolean,
    wait?: WaitOptions,
  ): Promise<boolean> {
    const chosen = [...this.#replicas].filter(([, replica]) => isChosen(replica));
    for (const [key] of chosen) this.#replicas.delete(key);
    await finishAll(chosen.map(([, { fetched }]) => fetched.close(wait)));
    return chosen.length > 0;
  }
}
