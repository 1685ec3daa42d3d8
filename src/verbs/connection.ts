import {
  addon,
  checkWaitOptions,
  closeWithin,
  Closing,
  controlLimits,
  Deadline,
  drainCalls,
  FarlaneError,
  inContext,
  invalid,
  OptionNames,
  quote,
  STALL_LIMIT_MS,
  text,
  waitOptionNames,
  type WaitOptions,
} from '../core/index.js';
import { explainFailure } from '../rdma/index.js';
import type { CallQueue } from './call-queue.js';
import type { Results } from './sender.js';
import type { Control } from './control.js';
import { readOperation, type Bounds, type Local, type Operation, type Payload } from './operations.js';
import { ACK_UNIT_MS } from './options.js';
import type { RemoteMemory } from './region.js';

export interface Message {
  /** A `write` had an immediate. Its bytes are in the region by now, and `data` is empty. */
  kind: 'send' | 'write';
  /** A copy, which no later message overwrites. */
  data: Buffer;
  byteLength: number;
  immediate: number | undefined;
}

/** As the card reports them. It may have rounded sizes up. */
export interface ConnectionAttributes {
  queuePairNumber: number;
  remoteQueuePairNumber: number;
  sendQueueDepth: number;
  receiveQueueDepth: number;
  maxSegments: number;
  maxInlineBytes: number;
  mtuBytes: number;
  ackTimeoutMs: number;
  retryCount: number;
  trafficClass: number;
  serviceLevel: number;
  gidIndex: number;
}

export interface AtOffset extends WaitOptions {
  remoteOffset?: number;
}

const waiting = ['signal', 'timeoutMs'] as const;
const namesByOp = {
  read: OptionNames.of<AtOffset>()(['remoteOffset', ...waiting]),
  write: OptionNames.of<Parameters<Connection['write']>[2]>()(['remoteOffset', 'immediate', ...waiting]),
  send: OptionNames.of<Parameters<Connection['send']>[1]>()(['immediate', ...waiting]),
  compareAndSwap: OptionNames.of<Parameters<Connection['compareAndSwap']>[1]>()([
    'remoteOffset',
    'expected',
    'replacement',
    ...waiting,
  ]),
  fetchAndAdd: OptionNames.of<Parameters<Connection['fetchAndAdd']>[1]>()(['remoteOffset', 'addend', ...waiting]),
};

/**
 * A reliable connection. Calls are posted in the order in which they are made, and each settles by its own completion.
 * A call that is wrong is refused before it reaches the card. One that fails there ends the connection.
 */
export class Connection implements AsyncDisposable, AsyncIterable<Message> {
  readonly #queue: CallQueue;
  readonly #bounds: Bounds;
  readonly #control: Control | undefined;
  readonly #closing = new Closing();

  /** @internal */
  constructor(queue: CallQueue, bounds: Bounds, control?: Control) {
    this.#queue = queue;
    this.#bounds = bounds;
    this.#control = control;
  }

  get maxMessageBytes(): number {
    return this.#bounds.messageBytes;
  }

  /** Resolves when it has ended: with the error, unless either side closed it. It never rejects. */
  get closed(): Promise<FarlaneError | undefined> {
    return this.#queue.closed;
  }

  /** Asks the card. */
  attributes(): ConnectionAttributes {
    const { queuePair, refusal, hasEnded } = this.#queue;
    if (hasEnded) throw refusal!;
    try {
      const found = addon.queryQueuePair(queuePair.handle);
      return {
        queuePairNumber: queuePair.endpoint.queuePairNumber,
        remoteQueuePairNumber: found.remoteNumber,
        sendQueueDepth: found.sendDepth,
        receiveQueueDepth: found.receiveDepth,
        maxSegments: found.segments,
        maxInlineBytes: found.inlineBytes,
        mtuBytes: 128 << found.mtuCode,
        ackTimeoutMs: ACK_UNIT_MS * 2 ** found.timeoutCode,
        retryCount: found.retries,
        trafficClass: found.trafficClass,
        serviceLevel: found.serviceLevel,
        gidIndex: found.gidIndex,
      };
    } catch (error) {
      throw explainFailure('cannot query the queue pair', error);
    }
  }

  /** A region that the peer's adapter has published. */
  async region(name: string, options: WaitOptions = {}): Promise<RemoteMemory> {
    text('name', name, controlLimits.nameLength);
    waitOptionNames.check(options);
    checkWaitOptions(options);
    if (this.#queue.refusal) throw this.#queue.refusal;
    if (!this.#control) {
      const hint = "Send the peer's `region.remote` the way that its parameters came.";
      throw new FarlaneError('UNSUPPORTED', 'a connection that was made by hand cannot look up names', { hint });
    }
    using deadline = new Deadline(`looking up ${quote(name)}`, options, STALL_LIMIT_MS);
    return await deadline.race(this.#control.region(name));
  }

  /** Fills all of `local`. */
  async read(local: Local, remote: RemoteMemory, options: AtOffset = {}): Promise<void> {
    await this.#call({ op: 'read', local, remote }, options);
  }

  /** Resolves when the peer's card has the bytes. With an `immediate`, the peer gets a message once they are in place. */
  async write(local: Local, remote: RemoteMemory, options: AtOffset & { immediate?: number } = {}): Promise<void> {
    await this.#call({ op: 'write', local, remote }, options);
  }

  /** Waits while the peer has not taken earlier messages. */
  async send(message: Payload, options: WaitOptions & { immediate?: number } = {}): Promise<void> {
    await this.#call({ op: 'send', message }, options);
  }

  /** Resolves with the old value, so it has swapped if that is `expected`. */
  async compareAndSwap(
    remote: RemoteMemory,
    options: AtOffset & { expected: bigint; replacement: bigint },
  ): Promise<bigint> {
    return (await this.#call({ op: 'compareAndSwap', remote }, options))[0]!;
  }

  /** Resolves with the old value. */
  async fetchAndAdd(remote: RemoteMemory, options: AtOffset & { addend: bigint }): Promise<bigint> {
    return (await this.#call({ op: 'fetchAndAdd', remote }, options))[0]!;
  }

  /** Posts them with one doorbell, where the queue holds them. If one is wrong, none is posted. Atomics give their old values. */
  async batch(operations: readonly Operation[], options: WaitOptions = {}): Promise<(bigint | undefined)[]> {
    if (!Array.isArray(operations)) throw invalid('the operations', 'an array', operations);
    waitOptionNames.check(options);
    const requests = Array.from(operations, (operation: Operation, index) => {
      try {
        return readOperation(operation, this.#bounds);
      } catch (error) {
        throw inContext(`operation ${index}`, error);
      }
    });
    return this.#queue.submit(requests, options);
  }

  /** The next message, or undefined once either side has closed and all are taken. It waits for as long as it takes. */
  async receive(options: WaitOptions = {}): Promise<Message | undefined> {
    const arrival = await this.#queue.receive(options);
    if (!arrival) return undefined;
    const { isWrite, data, byteLength, immediate } = arrival;
    return { kind: isWrite ? 'write' : 'send', data, byteLength, immediate };
  }

  /** Leaving the loop leaves the connection open. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Message, void> {
    for (let message; (message = await this.receive());) yield message;
  }

  /** Lets calls finish until the deadline. Once it resolves, the peer reaches nothing through this connection. */
  close(options: WaitOptions = {}): Promise<void> {
    return closeWithin(options, (deadline) => this.#closing.run(deadline, () => this.#close(deadline)));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #call(given: Partial<Operation> & Pick<Operation, 'op'>, options: WaitOptions): Promise<Results> {
    namesByOp[given.op].check(options);
    const { signal, timeoutMs, ...fields } = options;
    return this.#queue.submit([readOperation({ ...fields, ...given } as Operation, this.#bounds)], {
      signal,
      timeoutMs,
    });
  }

  async #close(deadline: Deadline): Promise<void> {
    const queue = this.#queue;
    const error = (queue.refusal = new FarlaneError('CLOSED', `${queue.title} is closed`));
    await drainCalls(queue.sender.calls, deadline, queue.title);
    if (!queue.hasEnded) await this.#control?.sayGoodbye(deadline);
    queue.end(error, true);
    await queue.closed;
  }
}
