import type { Socket } from 'node:net';
import { createServer as createTlsServer, type Server as TlsServer } from 'node:tls';
import { Deadline, formatAddress, ignore, inContext, messageOf, peek, remoteHostOf, report } from '../../core/index.js';
import { formatRpcAddress } from '../address.js';
import type { Pipe } from '../connection/pipe.js';
import { SocketPipe } from '../connection/socket-pipe.js';
import { rpcLimits } from '../limits.js';
import type { ServerSettings } from './options.js';

export interface AcceptorHost {
  readonly address: string;
  adopt(pipe: Pipe, peerAddress: string): void;
  /** The socket is paused, and has lost none of its bytes. */
  adoptHttp(socket: Socket, isHttp2: boolean): Promise<void>;
}

/** The client of a Unix socket has no address, so it goes by the server's. */
const unixPeers = new WeakMap<Socket, string>();

export const peerAddressOf = (socket: Socket): string =>
  unixPeers.get(socket) ?? formatAddress({ host: remoteHostOf(socket), port: socket.remotePort ?? 0 });

/** gRPC's clients insist on `h2`. No other offer is refused, since the first bytes tell what a connection speaks. */
const chooseProtocol = ({ protocols }: { protocols: string[] }): string | undefined =>
  ['h2', 'http/1.1'].find((name) => protocols.includes(name)) ?? protocols[0];

/** Tells from its first bytes what a new connection speaks, and hands it on. */
export class Acceptor {
  readonly #settings: ServerSettings;
  readonly #host: AcceptorHost;
  readonly #tls: TlsServer | undefined;
  /** Every socket until it closes, whoever has it. */
  readonly #sockets = new Set<Socket>();

  constructor(settings: ServerSettings, host: AcceptorHost) {
    this.#settings = settings;
    this.#host = host;
    const negotiation = settings.tls?.ALPNProtocols ? undefined : { ALPNCallback: chooseProtocol };
    try {
      this.#tls =
        settings.tls && createTlsServer({ handshakeTimeout: rpcLimits.handshakeMs, ...negotiation, ...settings.tls });
    } catch (error) {
      throw inContext('cannot use `tls`', error, 'INVALID_ARGUMENT');
    }
    this.#tls?.on('secureConnection', (socket) => {
      this.#notePeer(socket);
      void this.#dispatch(socket.on('error', ignore), 'tls');
    });
    this.#tls?.on('tlsClientError', (error, socket) => this.#refuse(socket, error));
  }

  /** Rejects if the options ask for RDMA that this host cannot give. */
  async checkRdma(): Promise<void> {
    const { rdma, device } = this.#settings;
    if (rdma === 'off' || (rdma === 'auto' && device === undefined)) return;
    await (await import('../rdma/connecting.js')).checkServerDevices(this.#settings);
  }

  accept(socket: Socket): void {
    this.#notePeer(socket);
    socket.on('error', ignore).on('close', () => this.#sockets.delete(socket));
    if (this.#sockets.add(socket).size > rpcLimits.connections) {
      this.#refuse(socket, new Error(`a server has at most ${rpcLimits.connections} connections`));
    } else if (this.#tls) this.#tls.emit('connection', socket);
    else void this.#dispatch(socket, unixPeers.has(socket) ? 'unix' : 'tcp');
  }

  close(): void {
    for (const socket of this.#sockets) socket.destroy();
  }

  #notePeer(socket: Socket): void {
    const { listen } = this.#settings;
    if ('path' in listen) unixPeers.set(socket, formatRpcAddress(listen));
  }

  /** A client may connect long before its first call, so only a first word that has begun must be finished in time. */
  async #dispatch(socket: Socket, transport: SocketPipe['transport'], whyNotRdma?: string): Promise<void> {
    const peerAddress = peerAddressOf(socket);
    try {
      await peek(socket, 1, new Deadline('waiting for a first byte'));
      using deadline = new Deadline('the handshake', { timeoutMs: rpcLimits.handshakeMs });
      const word = (await peek(socket, 4, deadline)).toString('latin1');
      if (/^(GET |POST|HEAD|PUT |DELE|OPTI|PATC|PRI )$/.test(word))
        return await this.#host.adoptHttp(socket, word === 'PRI ');
      if (whyNotRdma !== undefined || !/^RDM[A3]$/.test(word)) {
        return this.#host.adopt(new SocketPipe(socket, transport, whyNotRdma), peerAddress);
      }
      const { acceptRdma } = await import('../rdma/connecting.js');
      const outcome = await acceptRdma(socket, this.#settings, deadline);
      if (typeof outcome !== 'string') return this.#host.adopt(outcome, peerAddress);
      report('fallback', {
        engineId: this.#host.address,
        peer: peerAddress,
        transport,
        reason: `not rdma: ${outcome}`,
      });
      void this.#dispatch(socket, transport, outcome);
    } catch (error) {
      this.#refuse(socket, error);
    }
  }

  #refuse(socket: Socket, error: unknown): void {
    report('refuse', { engineId: this.#host.address, peer: peerAddressOf(socket), reason: messageOf(error) });
    socket.destroy();
  }
}
