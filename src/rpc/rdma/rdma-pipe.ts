import type { Socket } from 'node:net';
import {
  closedByPeer,
  Condition,
  FarlaneError,
  inContext,
  protocolError,
  socketError,
  type Deadline,
} from '../../core/index.js';
import { foreignGid, formatGid, type Receive } from '../../rdma/index.js';
import type { Pipe, PipeHost } from '../connection/pipe.js';
import { RpcError, Status } from '../errors.js';
import type { LocalEnd } from './local-end.js';
import { Credits } from './credits.js';
import type { Hello } from './hello.js';
import { Transmitter } from './transmitter.js';

const asFarlaneError = (error: unknown): FarlaneError =>
  error instanceof FarlaneError ? error : inContext('cannot use the queue pair', error);

/** A write with an immediate takes a receive too, and leaves nothing in it. */
const bytesIn = ({ isWrite, byteLength }: Receive): number => (isWrite ? 0 : byteLength);

/** brpc's byte stream over one queue pair. The socket stays open and silent, and its end is the end of the pipe. */
export class RdmaPipe implements Pipe {
  readonly transport = 'rdma';
  readonly #socket: Socket;
  readonly #end: LocalEnd;
  readonly #credits: Credits;
  readonly #transmitter: Transmitter;
  /** A chain has completed, or the pipe has ended. */
  readonly #progress = new Condition();
  /** What came before `start`: data can overtake the end of the handshake. */
  readonly #early: Receive[] = [];
  #host: PipeHost | undefined;
  #failure: FarlaneError | undefined;
  #hasPeerEnded = false;
  #state: 'open' | 'finishing' | 'destroyed' = 'open';

  constructor(socket: Socket, end: LocalEnd, theirs: Hello) {
    this.#socket = socket;
    this.#end = end;
    this.#credits = new Credits(end.hello, theirs);
    this.#transmitter = new Transmitter(end, this.#credits, theirs.blockBytes, {
      flush: () => this.flush(),
      giveUp: (error) => this.#host!.end(error),
    });
    const [from, to] = [end.hello, theirs].map(({ gidHex }) => formatGid(foreignGid(gidHex)));
    end.queue.title = `the RDMA path from ${end.name} (${from}) to ${to}`;
    end.queue.listener = this;
  }

  /** For the probe of the path, before `start`. Resolves once the peer's card has acknowledged the send. */
  async sendEmpty(limit: Deadline): Promise<void> {
    const { queue } = this.#end;
    this.#transmitter.sendEmpty();
    while (!queue.failure && !this.#transmitter.isIdle) await limit.race(this.#progress.next());
    if (queue.failure) throw queue.failure;
  }

  start(host: PipeHost): void {
    this.#host = host;
    const hasClosed = (): void => this.#lose(closedByPeer());
    this.#socket.on('end', () => ((this.#hasPeerEnded = !this.#failure), hasClosed())).on('close', hasClosed);
    this.#socket.on('data', () => host.end(protocolError('bytes on the TCP connection of an RDMA connection')));
    this.#socket.on('error', (error) => this.#lose(socketError(error))).resume();
    queueMicrotask(() => {
      this.onCompletions(0, []);
      if (this.#failure || this.#socket.destroyed) hasClosed();
    });
  }

  flush(): void {
    const host = this.#host;
    if (!host || this.#state !== 'open') return;
    if (this.#failure) return void setImmediate(this.#report);
    try {
      if (!this.#transmitter.send(host.outbox)) return;
    } catch (error) {
      return host.end(asFarlaneError(error));
    }
    host.noteSent();
  }

  /** Receives go on being posted, since the peer's credits come in them. */
  setPaused(isPaused: boolean): void {
    this.#credits.isWithholding = isPaused;
    if (!isPaused) queueMicrotask(() => this.flush());
  }

  /** The peer closes first, so that what it still sends finds a queue pair. */
  async finish(): Promise<void> {
    if (this.#state === 'open') this.#state = 'finishing';
    while (!this.#failure && !this.#transmitter.isIdle) await this.#progress.next();
    this.#socket.end();
    while (!this.#failure) await this.#progress.next();
  }

  destroy(): void {
    this.#state = 'destroyed';
    this.#failure ??= new FarlaneError('CLOSED', 'the connection is closed');
    this.#socket.destroy();
    this.#end.queue.close();
    this.#transmitter.abandon();
    this.#progress.announce();
  }

  onCompletions(chainCount: number, receives: Receive[]): void {
    for (let count = 0; count < chainCount; count++) this.#transmitter.completeOldest();
    this.#progress.announce();
    const host = this.#host;
    if (!host) return void this.#early.push(...receives);
    try {
      this.#take(host, this.#early.length > 0 ? [...this.#early.splice(0), ...receives] : receives);
    } catch (error) {
      return host.end(asFarlaneError(error));
    }
    this.flush();
  }

  onFailure(error: FarlaneError): void {
    this.#lose(new RpcError(Status.rdmaFailed, error.message, { hint: error.hint, cause: error }));
  }

  #take(host: PipeHost, receives: Receive[]): void {
    const { queue } = this.#end;
    const { bytes, slotBytes } = queue.slots;
    for (const receive of receives) {
      const { slot } = receive;
      const end = slot * slotBytes + bytesIn(receive);
      for (let start = slot * slotBytes; start < end && this.#state === 'open';) {
        const room = host.room();
        const target = room ?? Buffer.allocUnsafe(end - start);
        const copied = bytes.copy(target, 0, start, end);
        start += copied;
        if (room) host.received(copied);
        else host.receive(target);
      }
    }
    if (this.#failure || receives.length === 0) return;
    queue.repost(receives.map(({ slot }) => slot));
    for (const receive of receives) this.#credits.noteReceive(bytesIn(receive) > 0, receive.immediate ?? 0);
  }

  /** What had arrived by then is still handed over. */
  #lose(error: FarlaneError): void {
    this.#failure ??= error;
    this.#end.queue.halt();
    this.#progress.announce();
    this.#report();
  }

  readonly #report = (): void => {
    if (this.#hasPeerEnded) this.#host?.endInOrder();
    else this.#host?.end(this.#failure!);
  };
}
