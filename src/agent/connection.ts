import type { Socket } from 'node:net';
import { addon, deferred, descriptorOf, FarlaneError, ignore } from '../core/index.js';
import { describeError, encodeFrame, FrameReader, MAX_FRAME_BYTES, type Frame } from './frames.js';
import type { Reply } from './operation.js';

export type Serve = (frame: Frame, connection: Connection) => Reply | Promise<Reply>;

/**
 * One connection of a client, whose requests run at the same time. The client cancels them by shutting down its sending
 * side. The agent then closes the connection once none of them touches the client's memory any more.
 */
export class Connection {
  readonly socket: Socket;
  readonly #serve: Serve;
  readonly #controller = new AbortController();
  readonly #reader = new FrameReader();
  readonly #ended = deferred();
  #runningCount = 0;

  constructor(socket: Socket, serve: Serve) {
    this.socket = socket;
    this.#serve = serve;
    socket.on('data', (chunk: Buffer) => this.#receive(chunk));
    socket
      .on('end', () => this.cancel())
      .on('close', () => this.cancel())
      .on('error', ignore);
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  /** Resolves once it is closed, and all its requests have settled. */
  get ended(): Promise<void> {
    return this.#ended.promise;
  }

  cancel(): void {
    if (!this.signal.aborted) this.#controller.abort(new FarlaneError('CLOSED', 'the client has given up the request'));
    if (this.#runningCount > 0) return;
    this.socket.destroy();
    this.#ended.resolve();
  }

  #receive(chunk: Buffer): void {
    let frames: Frame[];
    try {
      frames = this.#reader.read(chunk);
    } catch (error) {
      const failure =
        error instanceof FarlaneError ? error : new FarlaneError('PROTOCOL_ERROR', 'a request is not JSON');
      this.socket.write(encodeFrame(0, { error: describeError(failure) }));
      return this.cancel();
    }
    // A client that finds its request unread when it cancels does not wait for us, so that request must never begin.
    if (this.signal.aborted || addon.socketHungUp(descriptorOf(this.socket))) return this.cancel();
    for (const frame of frames) void this.#run(frame);
  }

  async #run(frame: Frame): Promise<void> {
    this.#runningCount++;
    let reply: Buffer;
    try {
      const { binary, ...body } = await this.#serve(frame, this);
      reply = encodeFrame(frame.id, body, binary);
    } catch (error) {
      reply = encodeFrame(frame.id, { error: describeError(error) });
    }
    this.#runningCount--;
    if (this.signal.aborted) return this.cancel();
    if (frame.id === 0) return;
    // It does not spin for the next request, since the client may need this core to make it.
    this.socket.write(reply);
    // A client that does not read its replies gets no more requests read. One that is still sending cannot read, so
    // the bound is far above what the socket holds.
    if (this.socket.writableLength < MAX_FRAME_BYTES || this.socket.isPaused()) return;
    this.socket.pause().once('drain', () => this.socket.resume());
  }
}
