import type { DescMethod, DescService } from '@bufbuild/protobuf';
import { FarlaneError, Histogram, invalid, quote } from '../../core/index.js';
import { RpcError, Status } from '../errors.js';
import { sendingReplies, streamsReplies, streamsRequests, type RouteHandler } from '../streaming/handlers.js';
import type { Handler, Handlers } from '../types.js';
import { Codec, emptyCodec } from '../wire/codec.js';

/** A service with its handlers, as `implement` makes it. */
export interface Implementation {
  readonly service: DescService;
  readonly handlers: object;
}

/** `handlers` may be an instance of a class. A method with no handler is refused as unknown. */
export function implement<Service extends DescService>(service: Service, handlers: Handlers<Service>): Implementation {
  if (service?.kind !== 'service') throw invalid('the service', 'a descriptor of @bufbuild/protobuf', service);
  if (typeof handlers !== 'object' || handlers === null) throw invalid('the handlers', 'an object', handlers);
  const names = service.methods.map(({ localName }) => localName);
  const isPlain = Object.getPrototypeOf(handlers) === Object.prototype;
  const stray = Object.entries(handlers).find(
    ([name, value]) => isPlain && typeof value === 'function' && !names.includes(name),
  );
  if (stray) {
    throw new FarlaneError(
      'INVALID_ARGUMENT',
      `${service.typeName} has no method "${stray[0]}"; it has ${names.join(', ')}`,
    );
  }
  return { service, handlers };
}

/** One method of a server, and its counts. */
export class Route {
  readonly name: string;
  /** Of the messages in baidu_std's call and reply. Those of a stream go apart from these. */
  readonly input: Codec;
  readonly output: Codec;
  readonly streamsRequests: boolean;
  readonly streamsReplies: boolean;
  readonly isStreaming: boolean;
  readonly handler: RouteHandler;
  readonly latencies = new Histogram();
  runningCount = 0;
  /** Calls that ended with a status, also those that never reached the handler. */
  errorCount = 0;
  /** The size of its largest recent async reply. */
  likelyReplyBytes = 0;
  /** Its handler held the thread for long the last time, or has never run. */
  mayBeSlow = true;

  constructor(
    readonly method: DescMethod,
    handler: Handler,
  ) {
    this.name = `${method.parent.typeName}/${method.name}`;
    this.streamsRequests = streamsRequests(method);
    this.streamsReplies = streamsReplies(method);
    this.isStreaming = method.methodKind !== 'unary';
    this.input = this.streamsRequests ? emptyCodec : Codec.of(method.input);
    this.output = this.isStreaming ? emptyCodec : Codec.of(method.output);
    this.handler = this.streamsReplies ? sendingReplies(handler) : handler;
  }
}

const shown = (name: string): string => quote(name.slice(0, 200));

/** The methods of a server, by the names that calls use. */
export class Routes {
  readonly all: Route[] = [];
  readonly services: DescService[] = [];
  /** By full name, and by short name where that is one service's alone. */
  readonly #services = new Map<string, Map<string, Route>>();

  constructor(implementations: readonly Implementation[]) {
    if (
      !Array.isArray(implementations) ||
      implementations.some((item: Implementation) => item?.service?.kind !== 'service')
    ) {
      throw invalid('services', 'an array of what implement() returns', implementations);
    }
    const list: readonly Implementation[] = implementations;
    for (const { service, handlers } of list) {
      if (this.#services.has(service.typeName))
        throw new FarlaneError('NAME_IN_USE', `${service.typeName} is in services twice`);
      const routes = service.methods.flatMap((method) => {
        const handler = (handlers as Record<string, Handler | undefined>)[method.localName];
        return typeof handler === 'function' ? [new Route(method, handler.bind(handlers))] : [];
      });
      this.#services.set(service.typeName, new Map(routes.map((route) => [route.method.name, route])));
      this.all.push(...routes);
      this.services.push(service);
    }
    for (const { service } of list) {
      const isAlone = list.every((other) => other.service === service || other.service.name !== service.name);
      if (isAlone) this.#services.set(service.name, this.#services.get(service.typeName)!);
    }
  }

  has(service: string): boolean {
    return this.#services.has(service);
  }

  get(service: string, method: string): Route | undefined {
    return this.#services.get(service)?.get(method);
  }

  /** Its statuses are brpc's: 1001 only for a short name. */
  find(service: string, method: string): Route {
    const methods = this.#services.get(service);
    const route = methods?.get(method);
    if (route) return route;
    if (methods) throw new RpcError(Status.noMethod, `${shown(service)} has no method ${shown(method)} here`);
    throw new RpcError(
      service.includes('.') ? Status.noMethod : Status.noService,
      `no service is named ${shown(service)} here`,
    );
  }
}
