import type { Socket } from 'node:net';
import { formatAddress } from '../address.js';
import { Deadline } from '../deadline.js';
import { FarlaneError, ignore } from '../errors.js';
import { remoteHostOf } from '../socket.js';
import { Connection } from './connection.js';
import { refuse } from './handshake.js';
import { controlLimits } from './limits.js';

/** Serves a connection that speaks another protocol. It resolves with false, having read nothing, if it is ours. */
export type OtherProtocol = (socket: Socket, deadline: Deadline) => Promise<boolean>;

/** Runs the handshake of each incoming connection, and limits how many run at once and for how long. */
export class Acceptor {
  readonly #answer: (connection: Connection, deadline: Deadline) => Promise<void>;
  readonly #onRefusal: (peer: string, error: unknown) => void;
  /** Oldest first. */
  readonly #handshakes = new Set<Deadline>();

  constructor(
    answer: (connection: Connection, deadline: Deadline) => Promise<void>,
    onRefusal: (peer: string, error: unknown) => void,
  ) {
    this.#answer = answer;
    this.#onRefusal = onRefusal;
  }

  accept(socket: Socket, otherProtocol?: OtherProtocol): void {
    const limit = controlLimits.unfinishedHandshakes;
    if (this.#handshakes.size >= limit) {
      // The oldest goes, so that idle connections cannot keep others out.
      const [oldest] = this.#handshakes;
      this.#handshakes.delete(oldest!);
      oldest!.expire(new FarlaneError('LIMIT_EXCEEDED', `over ${limit} handshakes are unfinished`));
    }
    void this.#admit(socket, otherProtocol);
  }

  close(): void {
    for (const deadline of this.#handshakes) deadline.expire(new FarlaneError('PEER_UNREACHABLE', 'it is closing'));
  }

  async #admit(socket: Socket, otherProtocol: OtherProtocol | undefined): Promise<void> {
    const peer = formatAddress({ host: remoteHostOf(socket), port: socket.remotePort ?? 0 });
    using deadline = new Deadline('the handshake', { timeoutMs: controlLimits.handshakeMs });
    this.#handshakes.add(deadline);
    let connection: Connection | undefined;
    try {
      if (otherProtocol && (await otherProtocol(socket.on('error', ignore), deadline))) return;
      // The other protocol leaves the socket paused.
      connection = new Connection(socket.resume());
      await this.#answer(connection, deadline);
    } catch (error) {
      this.#onRefusal(peer, error);
      if (connection) refuse(connection, error);
      else socket.destroy();
    } finally {
      this.#handshakes.delete(deadline);
    }
  }
}
