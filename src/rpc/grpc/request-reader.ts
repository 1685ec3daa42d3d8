import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Message } from '@bufbuild/protobuf';
import { compressedFlag } from '@connectrpc/connect/protocol';
import { RpcError, Status, tooLarge, unreadableRequest } from '../errors.js';
import type { Carrier } from '../http/carrier.js';
import type { Room } from '../http/room.js';
import { compressions, type Compression } from '../types.js';
import { ContentType, type Codec } from '../wire/codec.js';
import { inflate } from '../wire/compression.js';
import { BodyReader } from './body-reader.js';
import type { Format } from './protocols.js';

export const PREFIX_BYTES = 5;
/** A message up to this size needs no room: the number of a connection's streams bounds those. */
const SHORT_BYTES = 64 * 1024;

export interface RequestForm {
  readonly format: Format;
  readonly codec: Codec;
  readonly compression: Compression;
  readonly limitBytes: number;
}

/** The messages that the client of one call sends. */
export class RequestReader {
  readonly #body: BodyReader;
  readonly #carrier: Carrier;
  readonly #room: Room;
  readonly #form: RequestForm;
  #heldBytes = 0;
  #isReleased = false;
  #failure: Error | undefined;

  constructor(carrier: Carrier, room: Room, form: RequestForm) {
    this.#body = new BodyReader(carrier.input);
    this.#carrier = carrier;
    this.#room = room;
    this.#form = form;
  }

  get isConsumed(): boolean {
    return this.#body.isConsumed;
  }

  /** The one message of a request that is no stream. It takes room until `release`. */
  async only(): Promise<Message> {
    try {
      if (!this.#form.format.protocol.endingOf) return await this.#whole();
      const message = await this.#next();
      if (!message) throw new RpcError(Status.noMethod, 'the request has no message, and the method takes one');
      if ((await this.#body.take(1)).length === 0) return message;
      throw new RpcError(Status.noMethod, 'the request has several messages, and the method takes one');
    } catch (error) {
      throw this.#explain(error);
    }
  }

  /** Each message takes room until the next is asked for, since its handler may hold it while a reply waits. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Message> {
    for (;;) {
      const message = await this.#next().catch((error: unknown) => Promise.reject(this.#explain(error)));
      if (!message) break;
      yield message;
      this.#hold(0);
    }
    // Node's clients end the body just before they cancel, and such a stream must not pass for a complete one.
    await nextTurn();
    if (this.#failure) throw this.#failure;
  }

  /** Reads throw this from now on. */
  drop(failure: Error): void {
    this.#failure ??= failure;
    this.#body.drop(failure);
    this.#room.freed.announce();
  }

  /** It takes no room from now on. */
  release(): void {
    this.#hold(0);
    this.#isReleased = true;
  }

  #explain(error: unknown): Error {
    return this.#failure ?? unreadableRequest(error);
  }

  async #next(): Promise<Message | undefined> {
    const prefix = await this.#body.take(PREFIX_BYTES);
    if (prefix.length === 0) return undefined;
    if (prefix.length < PREFIX_BYTES) throw new Error("it ends within a message's prefix");
    const [flags, byteLength] = [prefix[0]!, prefix.readUInt32BE(1)];
    const { compression, limitBytes } = this.#form;
    if (flags > compressedFlag) throw new Error(`a message has the unknown flags ${flags}`);
    if (flags && compression === 'none') throw new Error('a message is compressed, and no header says how');
    if (byteLength > limitBytes) throw tooLarge('a message', byteLength, limitBytes);
    if (byteLength > SHORT_BYTES) await this.#withRoom(() => this.#hold(byteLength));
    const bytes = await this.#body.take(byteLength);
    if (bytes.length < byteLength) throw new Error(`it ends after ${bytes.length} of a message's ${byteLength} bytes`);
    return flags ? await this.#withRoom(() => this.#decode(this.#inflate(bytes))) : this.#decode(bytes);
  }

  async #whole(): Promise<Message> {
    const { format, limitBytes } = this.#form;
    let bytes: Buffer;
    if (format.query) {
      bytes = Buffer.from(format.query.get('message')!, format.query.get('base64') === '1' ? 'base64url' : 'utf8');
    } else {
      const announcedBytes = Number(this.#carrier.headers['content-length'] ?? limitBytes);
      if (announcedBytes > limitBytes) throw tooLarge('the body', announcedBytes, limitBytes);
      if (announcedBytes > SHORT_BYTES) await this.#withRoom(() => this.#hold(announcedBytes));
      bytes = await this.#body.take(limitBytes + 1);
    }
    if (bytes.length > limitBytes) throw tooLarge('the body', `at least ${bytes.length}`, limitBytes);
    this.#hold(bytes.length);
    if (this.#form.compression === 'none' || bytes.length === 0) return this.#decode(bytes);
    return await this.#withRoom(() => this.#decode(this.#inflate(bytes)));
  }

  /** `take` runs in the same tick as the check, so that others see what it has taken. */
  async #withRoom<Result>(take: () => Result): Promise<Result> {
    while (!this.#failure && !this.#room.mayReceive(this.#heldBytes)) await this.#room.freed.next();
    if (this.#failure) throw this.#failure;
    return take();
  }

  #hold(byteLength: number): void {
    if (this.#isReleased) return;
    if (byteLength < this.#heldBytes) this.#room.freed.announce();
    this.#room.requestBytes += byteLength - this.#heldBytes;
    this.#heldBytes = byteLength;
  }

  #inflate(bytes: Buffer): Buffer {
    const inflated = inflate(compressions.indexOf(this.#form.compression), bytes, this.#form.limitBytes);
    this.#hold(Math.max(this.#heldBytes, inflated.length));
    return inflated;
  }

  #decode(bytes: Buffer): Message {
    const { codec, format } = this.#form;
    return codec.decode(bytes, format.isBinary ? ContentType.protobuf : ContentType.json);
  }
}
