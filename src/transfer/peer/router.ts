import { FarlaneError, hasCode, inContext, STAGING_HINT, type Memory } from '../../core/index.js';
import type { Route, TransportLink } from '../transports/transport.js';
import type { Transport } from '../types.js';
import type { Binding } from './bindings.js';
import type { Operation } from './operation.js';

/** Locking pages shows no progress. Even pages that must first be zeroed go faster than this. */
const SLOWEST_REGISTRATION_BYTES_PER_MS = 200_000;

const isFinal = (error: FarlaneError): boolean =>
  hasCode(error, 'UNSUPPORTED', 'LIMIT_EXCEEDED', 'ACCESS_DENIED', 'PROTOCOL_ERROR');

export interface NoRoute {
  failure: FarlaneError;
  /** Waiting would not help. */
  isFinal: boolean;
}

type FallbackListener = (failed: Transport, reason: FarlaneError, chosen: Transport) => void;

/** Picks the transport for each call: the best that reaches the peer, its region and the local memory. */
export class Router {
  /** Those that both engines allow, best first. */
  readonly transports: TransportLink[] = [];
  readonly #onFallback: FallbackListener;
  /** Every call on memory that a card has refused meets the same refusal again. */
  readonly #reportedRefusals = new WeakSet<FarlaneError>();
  #epoch = 0;

  constructor(onFallback: FallbackListener) {
    this.#onFallback = onFallback;
  }

  /** An adapter's peer that is known only from its notifications has no transport yet, and those came by TCP. */
  get best(): Transport {
    return (this.transports.find(({ lanes }) => !lanes.outage) ?? this.transports.at(-1))?.name ?? 'tcp';
  }

  /** Has every region choose again. */
  invalidate(): void {
    this.#epoch++;
  }

  /** The route, if a job can start on it now. */
  ready(binding: Binding, memory?: Memory): Route | undefined {
    if (memory?.isDevice) {
      return binding.deviceRoute?.isReadyFor!(memory) ? (binding.lastRoute = binding.deviceRoute) : undefined;
    }
    const { route } = binding;
    if (binding.routeEpoch !== this.#epoch) return undefined;
    return route!.isReadyFor?.(memory) === false ? undefined : (binding.lastRoute = route);
  }

  /** Opens the best transport that works, by a probe. */
  async open(operation: Operation): Promise<Transport> {
    const failures = new Map<Transport, FarlaneError>();
    for (const transport of this.transports) {
      try {
        await operation.waitFor(`a probe over ${transport.name}`, transport.lanes.repair());
        this.#reportFallback(transport.name, failures);
        return transport.name;
      } catch (error) {
        operation.throwIfExpired();
        failures.set(transport.name, error as FarlaneError);
      }
    }
    throw combined([...failures.values()]);
  }

  /** Tries each transport once, best first. Without `insist` it passes over those that are known to be broken. */
  async find(
    binding: Binding,
    memory: Memory | undefined,
    insist: boolean,
    operation: Operation,
  ): Promise<Route | NoRoute> {
    if (memory?.isDevice || binding.descriptor.memoryKind === 'dmabuf') {
      return this.#findForDevice(binding, memory, insist, operation);
    }
    const candidates = this.transports.filter(({ remoteKinds }) => remoteKinds.includes(binding.descriptor.memoryKind));
    if (candidates.length === 0) {
      const message = `${JSON.stringify(binding.name)} is registered memory, which shm cannot reach`;
      const hint = 'Allow tcp or rdma on both engines, or have the owner use engine.allocate().';
      throw new FarlaneError('UNSUPPORTED', message, { hint });
    }
    const failures = new Map<Transport, FarlaneError>();
    // If lanes come or go while we wait, the choice is not kept.
    const epoch = this.#epoch;
    let servesAnyMemory = true;
    for (const transport of candidates) {
      try {
        const route = await this.#reach(transport, binding, insist, operation);
        if (servesAnyMemory) this.#remember(binding, route, epoch, failures);
        servesAnyMemory = false;
        const isRemembered = binding.route === route;
        await this.#prepare(route, memory, insist, operation);
        if (!isRemembered) this.#reportOnce(transport.name, failures);
        return (binding.lastRoute = route);
      } catch (error) {
        operation.throwIfExpired();
        if (hasCode(error, 'REGION_GONE')) throw error;
        failures.set(transport.name, error instanceof FarlaneError ? error : inContext(transport.name, error));
      }
    }
    return { failure: combined([...failures.values()]), isFinal: [...failures.values()].every(isFinal) };
  }

  /** Where host memory would fall back to another transport, this refuses, so that the caller can use host memory. */
  async #findForDevice(
    binding: Binding,
    memory: Memory | undefined,
    insist: boolean,
    operation: Operation,
  ): Promise<Route | NoRoute> {
    const refusal = (reason: string, cause?: unknown): FarlaneError => {
      const subject = memory?.isDevice ? 'the local region' : JSON.stringify(binding.name);
      const message = `${subject} is device memory, which only RDMA between Farlane engines reaches: ${reason}`;
      return new FarlaneError('UNSUPPORTED', message, { hint: STAGING_HINT, cause });
    };
    const transport = this.transports.find(({ reachesDevices }) => reachesDevices);
    if (!transport) throw refusal('this peer is not reached that way');
    const { outage, isRepairDue } = transport.lanes;
    const hasOtherTransport = this.transports.length > 1;
    if (outage && hasOtherTransport && !isRepairDue) throw refusal(outage.message, outage);
    const epoch = this.#epoch;
    try {
      const route = await this.#reach(transport, binding, insist, operation);
      if (binding.descriptor.memoryKind === 'dmabuf') this.#remember(binding, route, epoch, new Map());
      await this.#prepare(route, memory, insist, operation);
      return (binding.lastRoute = binding.deviceRoute = route);
    } catch (error) {
      operation.throwIfExpired();
      if (hasCode(error, 'REGION_GONE', 'CLOSED', 'ACCESS_DENIED', 'PROTOCOL_ERROR')) throw error;
      const failure = error instanceof FarlaneError ? error : inContext(transport.name, error);
      if (!hasOtherTransport && !isFinal(failure)) return { failure, isFinal: false };
      return { failure: refusal(failure.message, failure), isFinal: true };
    }
  }

  async #reach(transport: TransportLink, binding: Binding, insist: boolean, operation: Operation): Promise<Route> {
    const { lanes, name } = transport;
    const openLane = async (): Promise<void> => {
      while (lanes.size === 0) {
        if (lanes.outage && !insist) throw lanes.outage;
        await operation.waitFor(`a new ${name} connection, which needs the peer's event loop`, lanes.repair());
      }
    };
    await openLane();
    const route = await operation.waitFor(
      "the peer's event loop to open the region",
      binding.routeOver(transport, insist),
    );
    await openLane();
    return route;
  }

  async #prepare(route: Route, memory: Memory | undefined, insist: boolean, operation: Operation): Promise<void> {
    if (route.isReadyFor?.(memory) !== false) return;
    if (memory && !insist) operation.allowExtra(memory.byteLength / SLOWEST_REGISTRATION_BYTES_PER_MS);
    await operation.waitFor(
      `the ${memory ? 'local' : "peer's"} memory to be registered`,
      route.prepare!(memory, insist),
    );
  }

  #remember(binding: Binding, route: Route, epoch: number, failures: Map<Transport, FarlaneError>): void {
    if (binding.route !== route) this.#reportFallback(route.transport.name, failures);
    binding.route = route;
    binding.routeEpoch = epoch;
  }

  #reportOnce(chosen: Transport, failures: Map<Transport, FarlaneError>): void {
    for (const [failed, error] of failures) {
      if (!this.#reportedRefusals.has(error)) this.#onFallback(failed, error, chosen);
      this.#reportedRefusals.add(error);
    }
  }

  #reportFallback(chosen: Transport, failures: Map<Transport, FarlaneError>): void {
    for (const [failed, error] of failures) this.#onFallback(failed, error, chosen);
  }
}

/** The last transport's code, since it is the one of last resort, and every transport's reason. */
function combined(failures: FarlaneError[]): FarlaneError {
  const last = failures.at(-1)!;
  if (failures.length === 1) return last;
  return new FarlaneError(last.code, failures.map(({ message }) => message).join('; '), {
    hint: last.hint,
    cause: last,
  });
}
