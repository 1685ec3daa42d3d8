// The entry to this folder, which is loaded only where RDMA may be used.
import type { Socket } from 'node:net';
import {
  closedByPeer,
  FarlaneError,
  hasCode,
  inContext,
  report,
  take,
  within,
  type Deadline,
} from '../../core/index.js';
import { Path, type SocketAddresses } from '../../rdma/index.js';
import type { Pipe } from '../connection/pipe.js';
import { SocketPipe } from '../connection/socket-pipe.js';
import type { ConnectionSettings } from '../options.js';
import { checkDevices, endpointOf, openLocalEnd, type LocalEnd } from './local-end.js';
import { answer, Declined, offer, type Wire } from './handshake.js';
import { RdmaPipe } from './rdma-pipe.js';

/** This leaves time to dial again within the limit of a handshake. */
const ATTEMPT_MS = 7000;

const warned = new WeakSet<ConnectionSettings>();

const wireOf = (socket: Socket, deadline: Deadline): Wire => ({
  read: (byteLength) => take(socket, byteLength, deadline),
  write: (bytes) => void socket.write(bytes),
});

function addressesOf({ localAddress, remoteAddress }: Socket): SocketAddresses {
  if (localAddress && remoteAddress) return { localAddress, remoteAddress };
  throw closedByPeer();
}

/** With `auto`, only a mistake in the options is an error. */
const isFatal = ({ rdma }: ConnectionSettings, error: unknown): boolean =>
  rdma === 'required' || hasCode(error, 'INVALID_ARGUMENT');

const cannotUseRdma = (error: unknown): FarlaneError => inContext('cannot use RDMA', error);

export async function checkServerDevices(settings: ConnectionSettings): Promise<void> {
  await checkDevices(settings).catch((error: unknown) => {
    if (isFatal(settings, error)) throw cannotUseRdma(error);
  });
}

/** A queue that breaks while it is being connected knows why, and the verb that then fails does not. */
async function whileSound<Result>({ queue }: LocalEnd, connecting: Promise<Result>): Promise<Result> {
  const result = await connecting.catch((error: unknown) => Promise.reject(queue.failure ?? (error as Error)));
  if (queue.failure) throw queue.failure;
  return result;
}

async function offerRdma(peer: string, socket: Socket, end: LocalEnd, deadline: Deadline): Promise<Pipe> {
  let pipe: RdmaPipe | undefined;
  await offer(wireOf(socket, deadline), end.hello, async (theirs) => {
    const made = (pipe = new RdmaPipe(socket, end, theirs));
    const accepted = { endpoint: endpointOf(theirs) };
    const path = await whileSound(
      end,
      Path.dial(end.queue.queuePair, peer, () => Promise.resolve(accepted)),
    );
    await path.probe({ sendEmpty: (limit) => deadline.race(made.sendEmpty(limit)) });
  });
  return pipe!;
}

function tellOfFallback(settings: ConnectionSettings, peer: string, error: FarlaneError): void {
  report('fallback', { engineId: 'client', peer, transport: 'tcp', reason: `not rdma: ${error.message}` });
  if (error instanceof Declined || warned.has(settings)) return;
  warned.add(settings);
  process.emitWarning(`Farlane uses TCP in place of RDMA for ${peer}: ${error.message}`, {
    code: 'FARLANE_RDMA_FALLBACK',
    detail: `${error.hint ?? ''} Set \`rdma\` to make this an error, or to leave RDMA out.`.trim(),
  });
}

/** Falling back after a hello takes a new socket: brpc closes the first, or may if a frame follows the ack closely. */
export async function dialRdma(
  peer: string,
  dial: () => Promise<Socket>,
  settings: ConnectionSettings,
  deadline: Deadline,
): Promise<Pipe> {
  const socket = await dial();
  let end: LocalEnd | undefined;
  try {
    return await within(deadline, 'the RDMA handshake', ATTEMPT_MS, async (limit) => {
      end = await openLocalEnd(settings, addressesOf(socket));
      return offerRdma(peer, socket, end, limit);
    });
  } catch (error) {
    const failure = error instanceof FarlaneError ? error : cannotUseRdma(error);
    const givesUp = deadline.expired || isFatal(settings, error);
    end?.queue.close();
    if (end || givesUp) socket.destroy();
    deadline.throwIfExpired();
    if (givesUp) throw cannotUseRdma(error);
    tellOfFallback(settings, peer, failure);
    return new SocketPipe(end ? await dial() : socket, 'tcp', failure.message);
  }
}

/** For a socket whose first word is a hello's. Resolves with the pipe, or with why frames follow on TCP. */
export async function acceptRdma(
  socket: Socket,
  settings: ConnectionSettings,
  deadline: Deadline,
): Promise<Pipe | string> {
  let end: LocalEnd | undefined;
  let pipe: RdmaPipe | undefined;
  try {
    const whyNot = await answer(wireOf(socket, deadline), async (theirs) => {
      if (settings.rdma === 'off') throw new FarlaneError('UNSUPPORTED', 'RDMA is off on this server');
      end = await openLocalEnd(settings, { ...addressesOf(socket), remoteGidHex: theirs.gidHex });
      pipe = new RdmaPipe(socket, end, theirs);
      await whileSound(end, end.queue.queuePair.accept(endpointOf(theirs)));
      return end.hello;
    });
    if (whyNot === undefined) return pipe!;
    end?.queue.close();
    return whyNot;
  } catch (error) {
    end?.queue.close();
    throw error;
  }
}
