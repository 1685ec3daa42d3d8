import * as v from 'valibot';
import {
  check,
  decodeJson,
  FarlaneError,
  hasCode,
  signalOf,
  type Body,
  type Deadline,
  type ErrorCode,
  type Reply,
  type RequestTable,
} from '../core/index.js';
import type { Engine } from './engine.js';
import type { RequestContext, Subscription } from './handlers.js';
import type { Peer } from './peer.js';

export type Handlers<Table extends RequestTable> = {
  [Type in keyof Table]: (
    body: Body<Table, Type>,
    from: Peer,
    context: RequestContext,
  ) => Reply<Table, Type> | Promise<Reply<Table, Type>>;
};

const NEWLINE = 0x0a;
const anyObject = v.looseObject({});

/** JSON has no raw newline, so one can part it from the field `bytes`, which goes as it is. */
function encode(body: unknown): string | Buffer {
  const { bytes } = body as { bytes?: Uint8Array };
  if (!bytes) return JSON.stringify(body);
  return Buffer.concat([Buffer.from(`${JSON.stringify({ ...(body as object), bytes: undefined })}\n`), bytes]);
}

function decode<Value>(schema: v.GenericSchema<unknown, Value>, payload: Buffer, what: string): Value {
  const end = payload.indexOf(NEWLINE);
  if (end < 0) return decodeJson(schema, payload, what);
  const fields = decodeJson(anyObject, payload.subarray(0, end), what);
  return check(schema, { ...fields, bytes: payload.subarray(end + 1) }, what);
}

const handlerNameOf = (service: string, type: string): string => `farlane/${service}/${type}`;

/**
 * A request that waits as long as the peer lives. A handler's `FarlaneError` keeps its code, and `missing` says what it
 * means that the peer has no such handler.
 */
export function askHandler(
  peer: Peer,
  name: string,
  payload: string | Uint8Array,
  signal: AbortSignal | undefined,
  missing: { code: ErrorCode; what: string },
): Promise<Buffer> {
  return peer.request(name, payload, { signal, timeoutMs: Infinity }).catch((error: unknown) => {
    if (hasCode(error, 'UNSUPPORTED')) {
      throw new FarlaneError(missing.code, `${peer.address} runs no ${missing.what}`, { cause: error });
    }
    throw hasCode(error, 'REMOTE_ERROR') && error.cause instanceof FarlaneError ? error.cause : error;
  });
}

/** The asking side of a `Service`, for one that need not run it too. */
export class ServiceClient<Table extends RequestTable> {
  constructor(
    readonly name: string,
    readonly schemas: Table,
    readonly missing: { code: ErrorCode; what: string } = { code: 'UNSUPPORTED', what: name },
  ) {}

  async ask<Type extends keyof Table & string>(
    peer: Peer,
    type: Type,
    body: Body<Table, Type>,
    signal: AbortSignal | undefined,
  ): Promise<Reply<Table, Type>> {
    const reply = await askHandler(peer, handlerNameOf(this.name, type), encode(body), signal, this.missing);
    return decode(this.schemas[type]![1], reply, `${type} reply`);
  }
}

/** Typed requests between the same layer of two engines. It uses only `engine.handle` and `peer.request`. */
export class Service<Table extends RequestTable> {
  readonly #client: ServiceClient<Table>;
  readonly #subscriptions: Subscription[] = [];

  constructor(engine: Engine, name: string, schemas: Table, handlers: Handlers<Table>) {
    this.#client = new ServiceClient(name, schemas);
    for (const [type, [schema]] of Object.entries(schemas)) {
      const serve = async (request: Buffer, context: RequestContext): Promise<string | Buffer> =>
        encode(await handlers[type]!(decode(schema, request, `${type} request`), context.from, context));
      try {
        this.#subscriptions.push(engine.handle(handlerNameOf(name, type), serve));
      } catch (error) {
        this.close();
        throw hasCode(error, 'NAME_IN_USE')
          ? new FarlaneError('NAME_IN_USE', `this engine has a ${name} already`)
          : error;
      }
    }
  }

  /** Without a deadline it waits as long as the peer lives. A handler's `FarlaneError` keeps its code. */
  ask<Type extends keyof Table & string>(
    peer: Peer,
    type: Type,
    body: Body<Table, Type>,
    deadline?: Deadline,
  ): Promise<Reply<Table, Type>> {
    return this.#client.ask(peer, type, body, deadline && signalOf(deadline));
  }

  close(): void {
    for (const handler of this.#subscriptions.splice(0)) handler.close();
  }
}
