import { addon, ignore, WorkSet } from '../../core/index.js';
import type { RegionDescriptor } from '../connect/messages.js';
import type { Route, TransportLink } from '../transports/transport.js';
import { mappings, type Mapped } from './mappings.js';
import type { Operation } from './operation.js';

/** One exposure of a peer's region, as we have looked it up. */
export class Binding implements Mapped {
  readonly name: string;
  readonly descriptor: RegionDescriptor;
  /** New calls must look the name up again. Those in flight may finish. */
  isStale = false;
  /** It is a grant that has been closed. Not even the calls in flight may send more. */
  isRevoked = false;
  readonly users = new WorkSet<Operation>();
  /** The best route, as of that state of the lanes. */
  route: Route | undefined;
  routeEpoch = -1;
  /** The route for calls whose local side is device memory. It tells by itself whether it has lanes. */
  deviceRoute: Route | undefined;
  /** The route of the latest call, which is a worse one if the best could not use that call's memory. */
  lastRoute: Route | undefined;
  readonly #routes = new Map<TransportLink, { route: Promise<Route>; failed: boolean }>();
  #released: Promise<void> | undefined;
  #handleCount = 0;

  constructor(name: string, descriptor: RegionDescriptor) {
    this.name = name;
    this.descriptor = descriptor;
  }

  get isInUse(): boolean {
    return this.users.size > 0;
  }

  addHandle(): void {
    if (this.#handleCount++ === 0) mappings.keep(this);
  }

  removeHandle(): void {
    if (--this.#handleCount === 0) mappings.releaseSoon(this);
  }

  unmap(): void {
    this.#releaseRoutes(({ name }) => name === 'shm');
    this.route = undefined;
    this.routeEpoch = -1;
  }

  /** A failure is remembered, and with `insist` tried again. */
  routeOver(transport: TransportLink, insist: boolean): Promise<Route> {
    const known = this.#routes.get(transport);
    if (known && !(known.failed && insist)) return known.route;
    const entry = { route: transport.openRoute(this.descriptor, insist), failed: false };
    entry.route.catch(() => (entry.failed = true));
    this.#routes.set(transport, entry);
    if (transport.name === 'shm') {
      entry.route.then(() => this.#routes.get(transport) === entry && mappings.add(this), ignore);
    }
    return entry.route;
  }

  revoke(): void {
    this.isRevoked = true;
    const stopJobs = ({ transport: { lanes }, target }: Route): void => addon.stopJobsAimedAt(lanes.channel!, target);
    if (this.isInUse) for (const { route } of this.#routes.values()) route.then(stopJobs).catch(ignore);
  }

  /** Resolves once its calls have ended. */
  retire(): Promise<void> {
    this.isStale = true;
    return (this.#released ??= this.users.emptied().then(() => this.#releaseRoutes(() => true)));
  }

  #releaseRoutes(isChosen: (transport: TransportLink) => boolean): void {
    mappings.delete(this);
    for (const [transport, { route }] of this.#routes) {
      if (!isChosen(transport)) continue;
      this.#routes.delete(transport);
      route.then((opened) => opened.release()).catch(ignore);
    }
  }
}

/** The regions of one peer that we have looked up. */
export class Bindings {
  readonly #byName = new Map<string, Binding>();
  readonly #byId = new Map<number, Binding>();

  known(name: string): Binding | undefined {
    return this.#byName.get(name);
  }

  withId(exposureId: number): Binding | undefined {
    return this.#byId.get(exposureId);
  }

  add(name: string, descriptor: RegionDescriptor): Binding {
    const binding = new Binding(name, descriptor);
    this.#byName.set(name, binding);
    this.#byId.set(descriptor.exposureId, binding);
    return binding;
  }

  /** A grant has no name to be found by. Opening it again gives the same binding. */
  addGrant(descriptor: RegionDescriptor): Binding {
    const { exposureId } = descriptor;
    if (!this.#byId.has(exposureId)) this.#byId.set(exposureId, new Binding(`grant ${exposureId}`, descriptor));
    return this.#byId.get(exposureId)!;
  }

  async retire(binding: Binding): Promise<void> {
    if (this.known(binding.name) === binding) this.#byName.delete(binding.name);
    await binding.retire();
    if (this.#byId.get(binding.descriptor.exposureId) === binding) this.#byId.delete(binding.descriptor.exposureId);
  }

  retireAll(): void {
    for (const binding of [...this.#byId.values(), ...this.#byName.values()]) void this.retire(binding);
  }
}
