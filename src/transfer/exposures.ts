import { randomUUID } from 'node:crypto';
import { allowBriefly, FarlaneError, finishAll, ignore, type Deadline, type Memory } from '../core/index.js';
import { NAMES_PER_PAGE, type RegionDescriptor, type ReplyOf } from './connect/messages.js';
import type { Session } from './connect/session.js';
import { limits, PEER_GRACE_MS } from './limits.js';
import type { Access } from './types.js';

/** What a grant has that a region under a name has not. */
export interface GrantTerms {
  readonly token: string;
  /** The memory of the region, and where the grant begins in it. */
  readonly whole: Memory;
  readonly offset: number;
  /** The only engine that may open it. */
  readonly peerId: string | undefined;
  readonly hasOwnKey: boolean;
  /** Once it is closing: each resolves when that peer has ended its calls under it, and will begin no more. */
  readonly confirmations: Map<Session, Promise<unknown>>;
}

/** A region under a name, or a grant. Its id is never used again, so nothing that names it can reach another. */
export interface Exposure {
  readonly id: number;
  /** For a grant, only what messages call it. */
  readonly name: string;
  /** For a grant, the slice that it covers. */
  readonly memory: Memory;
  readonly access: Access;
  readonly grant?: GrantTerms;
  /** The peers that have looked it up or opened it. */
  readonly holders: Set<Session>;
  /** Set once peers no longer find it. Resolves when no call of theirs can begin on it. */
  withdrawn?: Promise<void>;
}

/** What a transport does to let peers in and to shut them out. */
export interface ExposureHooks {
  /** Without it, they never hear of device memory. */
  readonly reachesDevices?: boolean;
  admit(exposure: Exposure): void | Promise<void>;
  /** It has its name from now on. Resolves once peers can learn of that, and never rejects. */
  publish?(exposure: Exposure): Promise<void>;
  /** The peer has shown the grant's token. */
  allow?(grant: Exposure, session: Session): void;
  /** Where peers that go by address find it. */
  addressOf?(exposure: Exposure): number | undefined;
  revoke(exposure: Exposure, deadline: Deadline): void | Promise<void>;
  /**
   * For a transport on which a write that had begun outlasts `revoke`. It waits for those to the revoked exposures of a
   * region's memory, or to one of them, and rejects with `TIMEOUT` if one does not end.
   */
  awaitLastWrite?(memory: Memory, exposureId: number | undefined, deadline: Deadline): Promise<void>;
}

function describe({ id, memory, access, grant }: Exposure): RegionDescriptor {
  return { exposureId: id, byteLength: memory.byteLength, access, memoryKind: memory.kind, memoryId: grant?.whole.id };
}

/** The memory of an engine that peers can reach. */
export class Exposures {
  readonly #hooks: readonly ExposureHooks[];
  readonly #byName = new Map<string, Exposure>();
  readonly #byToken = new Map<string, Exposure>();
  /** In the order of their ids, from before peers can find them until they are revoked. */
  readonly #byId = new Map<number, Exposure>();
  #lastId = 0;

  constructor(hooks: readonly ExposureHooks[]) {
    this.#hooks = hooks;
  }

  get grantCount(): number {
    return this.#byToken.size;
  }

  checkFree(name: string): void {
    if (!this.#byName.has(name)) return;
    throw new FarlaneError('NAME_IN_USE', `another region is exposed as ${JSON.stringify(name)}`, {
      hint: 'Close that region first, or pass `replace: true`.',
    });
  }

  /** Makes the memory ready for peers. They find it only once it is published. */
  async prepare(name: string, memory: Memory, access: Access, deadline: Deadline): Promise<Exposure> {
    const exposure: Exposure = { id: this.#nextId(), name, memory, access, holders: new Set() };
    this.#byId.set(exposure.id, exposure);
    try {
      await finishAll(this.#hooksFor(memory).map(async (hook) => hook.admit(exposure)));
    } catch (error) {
      await this.#revoke(exposure, deadline).catch(ignore);
      throw error;
    }
    return exposure;
  }

  /** Gives it its name at once, and then withdraws the exposure that had it. */
  async publish(exposure: Exposure, deadline: Deadline): Promise<void> {
    const previous = this.#byName.get(exposure.name);
    this.#byName.set(exposure.name, exposure);
    const announced = this.#hooksFor(exposure.memory).flatMap((hook) => hook.publish?.(exposure) ?? []);
    if (previous) await this.withdraw(previous, deadline);
    if (announced.length > 0) await deadline.allow(Promise.all(announced));
  }

  /** Transports put off all slow work on a grant until a peer opens it, so this does not wait. */
  grant(terms: Omit<GrantTerms, 'token' | 'confirmations'>, byteLength: number, access: Access): Exposure {
    const id = this.#nextId();
    const grant = { ...terms, token: randomUUID(), confirmations: new Map() };
    const memory = terms.whole.slice(terms.offset, byteLength);
    const exposure: Exposure = { id, name: `grant ${id}`, memory, access, grant, holders: new Set() };
    this.#byId.set(id, exposure);
    this.#byToken.set(grant.token, exposure);
    for (const hook of this.#hooksFor(memory)) void hook.admit(exposure);
    return exposure;
  }

  addressOf(exposure: Exposure): number | undefined {
    return this.#hooks.find((hook) => 'addressOf' in hook)?.addressOf?.(exposure);
  }

  withdraw(exposure: Exposure, deadline: Deadline): Promise<void> {
    if (exposure.grant) return (exposure.withdrawn ??= this.#closeGrant(exposure, exposure.grant, deadline));
    if (this.#byName.get(exposure.name) === exposure) this.#byName.delete(exposure.name);
    return (exposure.withdrawn ??= this.#retire(exposure, deadline));
  }

  /** After `withdraw`. It can be called again after it has rejected. */
  async awaitLastWrite(memory: Memory, exposureId: number | undefined, deadline: Deadline): Promise<void> {
    for (const hook of this.#hooks) await hook.awaitLastWrite?.(memory, exposureId, deadline);
  }

  lookUp(name: string, session: Session): RegionDescriptor {
    const exposure = this.#byName.get(name);
    if (!exposure || exposure.memory.hasFailed()) {
      throw new FarlaneError('REGION_NOT_FOUND', `no region is exposed as ${JSON.stringify(name)}`, {
        hint: 'peer.regions() lists those that are. A region is private until its owner calls expose().',
      });
    }
    exposure.holders.add(session);
    return describe(exposure);
  }

  open(token: string, session: Session): RegionDescriptor {
    const exposure = this.#byToken.get(token);
    if (!exposure?.grant || exposure.grant.whole.hasFailed()) {
      throw new FarlaneError('REGION_GONE', 'no open grant has that token', {
        hint: 'The grant has been closed, or another engine made it.',
      });
    }
    if ((exposure.grant.peerId ?? session.peer.engineId) !== session.peer.engineId) {
      throw new FarlaneError('ACCESS_DENIED', 'the grant is for another peer');
    }
    exposure.holders.add(session);
    for (const hook of this.#hooksFor(exposure.memory)) hook.allow?.(exposure, session);
    return describe(exposure);
  }

  /** For a peer that has looked it up or opened it, and now needs what its transport takes. */
  get(exposureId: number, session: Session): Exposure {
    const exposure = this.#byId.get(exposureId);
    if (exposure?.holders.has(session) && !exposure.withdrawn) return exposure;
    throw new FarlaneError('REGION_GONE', 'the region has been closed or has lost its name');
  }

  page(after: number): ReplyOf<'list'> {
    const page = [...this.#byName.values()]
      .filter(({ id }) => id > after)
      .sort((left, right) => left.id - right.id)
      .slice(0, NAMES_PER_PAGE);
    return { names: page.map(({ name }) => name), last: page.at(-1)?.id ?? after };
  }

  isHeldBy(session: Session): boolean {
    return [...this.#byId.values()].some(({ holders }) => holders.has(session));
  }

  forget(session: Session): void {
    for (const { holders } of this.#byId.values()) holders.delete(session);
  }

  #hooksFor({ isDevice }: Memory): readonly ExposureHooks[] {
    return isDevice ? this.#hooks.filter(({ reachesDevices }) => reachesDevices) : this.#hooks;
  }

  #nextId(): number {
    if (this.#byId.size < limits.exposedRegions) return ++this.#lastId;
    const message = `an engine can have at most ${limits.exposedRegions} exposed regions and open grants`;
    throw new FarlaneError('LIMIT_EXCEEDED', message);
  }

  async #retire(exposure: Exposure, deadline: Deadline): Promise<void> {
    // Peers get a moment, so that their calls finish and no queue pair meets a dead key. Safety lies in revoking.
    const drained = [...exposure.holders].map(({ requests }) => requests.ask('retire', { exposureId: exposure.id }));
    if (drained.length > 0) await allowBriefly(Promise.allSettled(drained), PEER_GRACE_MS, deadline);
    await this.#revoke(exposure, deadline);
  }

  /** Calls under a grant get no time to finish, since closing it is how its work is cancelled. */
  async #closeGrant(exposure: Exposure, { token, confirmations }: GrantTerms, deadline: Deadline): Promise<void> {
    this.#byToken.delete(token);
    for (const session of exposure.holders) {
      confirmations.set(session, session.requests.ask('revoke', { exposureId: exposure.id }).catch(ignore));
    }
    await this.#revoke(exposure, deadline);
    await exposure.memory.release();
  }

  async #revoke(exposure: Exposure, deadline: Deadline): Promise<void> {
    try {
      await finishAll(this.#hooksFor(exposure.memory).map(async (hook) => hook.revoke(exposure, deadline)));
    } finally {
      this.#byId.delete(exposure.id);
    }
  }
}
