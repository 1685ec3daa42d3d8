import type { Socket } from 'node:net';
import { addon, closedByPeer, descriptorOf, socketError, spinner, type FarlaneError } from '../../core/index.js';
import type { Pipe, PipeHost } from './pipe.js';

const MAX_PIECES = 64;
/** Only to learn when a full socket has room again. */
const PLAIN_COPY_BYTES = 1024;
const TLS_COPY_BYTES = 256 * 1024;
/** Node allocates for each read, and large reads that wait for the collector bring on full collections. */
const DISCARDED_BYTES = 16 * 1024;
/** The most by which the kernel's times are too long. */
const KERNEL_TICK_MS = 10;

/**
 * A socket of Node's. Node is only ever given copies, since it cannot give a buffer back. Without TLS the bulk goes past
 * it, between the descriptor and the callers' memory, and Node tells when there is more to read or room to write.
 */
export class SocketPipe implements Pipe {
  readonly #socket: Socket;
  #host!: PipeHost;
  #isWriting = false;

  constructor(
    socket: Socket,
    readonly transport: 'tcp' | 'tls' | 'unix',
    readonly whyNotRdma?: string,
  ) {
    this.#socket = socket;
  }

  start(host: PipeHost): void {
    this.#host = host;
    if (this.transport === 'tcp' && !this.#socket.destroyed) addon.tuneIfLocal(descriptorOf(this.#socket));
    const hasClosed = (): void => host.end(closedByPeer());
    this.#socket
      .on('data', this.#receive)
      .on('end', () => host.endInOrder())
      .on('close', hasClosed);
    this.#socket.on('error', (error) => host.end(socketError(error))).resume();
    if (this.#socket.destroyed) queueMicrotask(hasClosed);
  }

  flush(): void {
    const [socket, host] = [this.#socket, this.#host];
    const { outbox } = host;
    if (this.#isWriting || socket.destroyed || socket.writableEnded || outbox.unsentBytes === 0) return;
    try {
      if (this.transport !== 'tls' && socket.writableLength === 0) this.#sendDirectly();
      if (outbox.unsentBytes > 0) this.#sendCopy();
      else spinner.expectAnswer();
    } catch (error) {
      return host.end(error as FarlaneError);
    }
    host.noteSent();
  }

  setPaused(isPaused: boolean): void {
    if (isPaused) this.#socket.pause();
    else this.#socket.resume();
  }

  leastAgeMs(): number {
    return this.#socket.destroyed ? 0 : Math.max(0, addon.sinceLastDataMs(descriptorOf(this.#socket)) - KERNEL_TICK_MS);
  }

  /** Closing a socket that has unread bytes would drop what the peer has not read, so the peer closes first. */
  finish(): Promise<void> {
    const socket = this.#socket.off('data', this.#receive);
    if (socket.destroyed) return Promise.resolve();
    return new Promise((resolve) => socket.once('close', resolve).end().resume());
  }

  destroy(): void {
    this.#socket.destroy();
  }

  #sendDirectly(): void {
    const { outbox } = this.#host;
    for (let sentAll = true; sentAll && outbox.unsentBytes > 0;) {
      const pieces = outbox.gather(MAX_PIECES);
      const sentBytes = addon.sendSome(descriptorOf(this.#socket), pieces);
      sentAll = sentBytes === pieces.reduce((total, piece) => total + piece.length, 0);
      outbox.consume(sentBytes);
    }
  }

  #sendCopy(): void {
    const { outbox } = this.#host;
    const copy = Buffer.allocUnsafe(
      Math.min(outbox.unsentBytes, this.transport === 'tls' ? TLS_COPY_BYTES : PLAIN_COPY_BYTES),
    );
    outbox.moveInto(copy);
    this.#isWriting = true;
    this.#socket.write(copy, this.#onWritten);
  }

  readonly #onWritten = (error?: Error | null): void => {
    this.#isWriting = false;
    if (!error) this.flush();
  };

  readonly #receive = (chunk: Buffer): void => {
    const [socket, host] = [this.#socket, this.#host];
    spinner.noteAnswer();
    const isSpent = host.receive(chunk);
    if (this.transport === 'tls') return;
    if (isSpent && chunk.length >= DISCARDED_BYTES && chunk.length === chunk.buffer.byteLength) {
      addon.discardBuffer(chunk.buffer);
    }
    for (let room; !socket.destroyed && socket.readableLength === 0 && (room = host.room());) {
      const byteLength = addon.receiveSome(descriptorOf(socket), room);
      if (byteLength === 0) return;
      host.received(byteLength);
    }
  };
}
