// gRPC's health and reflection services. Like the pages, they pass no interceptor and no limit of concurrency.
// Their requests and replies take the room of their connection, as any call's do.
import { once } from 'node:events';
import { createRegistry, toBinary, type DescFile, type DescService, type Registry } from '@bufbuild/protobuf';
import { FileDescriptorProtoSchema } from '@bufbuild/protobuf/wkt';
import { Code } from '@connectrpc/connect';
import { ignore } from '../../core/index.js';
import { RpcError, Status } from '../errors.js';
import { Dispatcher } from '../server/dispatcher.js';
import type { ServerSettings } from '../server/options.js';
import { implement, Routes, type Implementation } from '../server/routes.js';
import {
  Health,
  reflectionServices,
  ServingStatus,
  type ReflectionAnswer,
  type ReflectionQuestion,
} from './standard-services.js';

export const HEALTH_SERVICE = Health.typeName;

/** The file comes first, and then all that it imports, however deep. */
function withImports(...roots: DescFile[]): DescFile[] {
  const files = new Set(roots);
  for (const { dependencies } of files) for (const dependency of dependencies) files.add(dependency);
  return [...files];
}

/** What reflection knows: the files of the services, and their imports. */
class Catalogue {
  readonly #services: readonly DescService[];
  readonly #files: DescFile[];
  readonly #registry: Registry;

  constructor(services: readonly DescService[]) {
    this.#services = services;
    this.#files = withImports(...services.map(({ file }) => file));
    this.#registry = createRegistry(...this.#files.toReversed());
  }

  answer(question: ReflectionQuestion): ReflectionAnswer {
    switch (question.case) {
      case 'listServices':
        return {
          case: 'listServicesResponse',
          value: { service: this.#services.map(({ typeName: name }) => ({ name })) },
        };
      case 'fileByFilename':
        return this.#describe(
          this.#files.find(({ proto }) => proto.name === question.value),
          'file',
        );
      case 'fileContainingSymbol':
        return this.#describe(this.#fileOf(question.value), 'symbol');
      case 'fileContainingExtension': {
        const { containingType, extensionNumber } = question.value;
        const extension = this.#extensionsOf(containingType).find(({ number }) => number === extensionNumber);
        return this.#describe(extension?.file, 'extension');
      }
      case 'allExtensionNumbersOfType': {
        if (!this.#registry.getMessage(question.value)) return this.#describe(undefined, 'message');
        const extensionNumber = this.#extensionsOf(question.value).map(({ number }) => number);
        return { case: 'allExtensionNumbersResponse', value: { baseTypeName: question.value, extensionNumber } };
      }
      case undefined:
        return {
          case: 'errorResponse',
          value: { errorCode: Code.InvalidArgument, errorMessage: 'the request asks nothing' },
        };
    }
  }

  #extensionsOf(typeName: string): { number: number; file: DescFile }[] {
    return [...this.#registry].flatMap((type) =>
      type.kind === 'extension' && type.extendee.typeName === typeName ? [type] : [],
    );
  }

  /** A symbol may also name a method or a field. */
  #fileOf(symbol: string): DescFile | undefined {
    const dot = symbol.lastIndexOf('.');
    const parent = this.#registry.get(symbol.slice(0, dot));
    const members = parent?.kind === 'service' ? parent.methods : parent?.kind === 'message' ? parent.fields : [];
    const isMember = members.some(({ name }) => name === symbol.slice(dot + 1));
    return (isMember ? parent : this.#registry.get(symbol))?.file;
  }

  #describe(file: DescFile | undefined, what: string): ReflectionAnswer {
    if (!file)
      return {
        case: 'errorResponse',
        value: { errorCode: Code.NotFound, errorMessage: `no such ${what} is known here` },
      };
    const fileDescriptorProto = withImports(file).map(({ proto }) => toBinary(FileDescriptorProtoSchema, proto));
    return { case: 'fileDescriptorResponse', value: { fileDescriptorProto } };
  }
}

export class BuiltIns {
  readonly dispatcher: Dispatcher;
  readonly #own: Dispatcher;
  readonly #services: DescService[];
  /** Of the watches of the health. */
  readonly #wakers = new Set<() => void>();
  #catalogue: Catalogue | undefined;

  /** `own` is the dispatcher of the server's own services. */
  constructor(settings: ServerSettings, own: Dispatcher) {
    const implementations = [this.#health(), ...reflectionServices.map((service) => this.#reflection(service))].filter(
      ({ service }) => !own.routes.has(service.typeName),
    );
    this.#own = own;
    this.#services = [...own.routes.services, ...implementations.map(({ service }) => service)];
    const routes = new Routes(implementations);
    this.dispatcher = new Dispatcher({
      ...settings,
      routes,
      interceptors: [],
      limiters: undefined,
      maxConcurrency: Infinity,
    });
  }

  noteStop(): void {
    for (const wake of this.#wakers) wake();
  }

  /** The empty name stands for the whole server. */
  #statusOf(service: string): number {
    if (service !== '' && !this.#services.some(({ typeName }) => typeName === service))
      return ServingStatus.SERVICE_UNKNOWN;
    return this.#own.isStopping ? ServingStatus.NOT_SERVING : ServingStatus.SERVING;
  }

  async #untilStopOr(signal: AbortSignal): Promise<void> {
    if (this.#own.isStopping || signal.aborted) return;
    let wake = ignore;
    await Promise.race([once(signal, 'abort'), new Promise<void>((resolve) => this.#wakers.add((wake = resolve)))]);
    this.#wakers.delete(wake);
  }

  async *#watch(service: string, signal: AbortSignal): AsyncGenerator<{ status: number }> {
    const status = this.#statusOf(service);
    yield { status };
    await this.#untilStopOr(signal);
    if (this.#statusOf(service) !== status) yield { status: this.#statusOf(service) };
    throw new RpcError(Status.stopping, 'the server is stopping');
  }

  #health(): Implementation {
    return implement(Health, {
      check: ({ service }) => {
        const status = this.#statusOf(service);
        if (status === ServingStatus.SERVICE_UNKNOWN)
          throw new RpcError(Status.notFound, 'no service has that name here');
        return { status };
      },
      watch: ({ service }, { signal }) => this.#watch(service, signal),
    });
  }

  #reflection(service: (typeof reflectionServices)[number]): Implementation {
    const catalogue = (): Catalogue => (this.#catalogue ??= new Catalogue(this.#services));
    return implement(service, {
      async *serverReflectionInfo(requests, { reply }) {
        // It tells `farlane rpc call` that the port also speaks baidu_std.
        reply.fields = { server: 'farlane' };
        for await (const request of requests) {
          const messageResponse = catalogue().answer(request.messageRequest);
          yield { validHost: request.host, originalRequest: request, messageResponse };
        }
      },
    });
  }
}
