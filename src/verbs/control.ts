import * as v from 'valibot';
import {
  allowBriefly,
  controlLimits,
  Deadline,
  decodeCount,
  encodeCount,
  FarlaneError,
  FrameKind,
  ignore,
  inContext,
  notSameUser,
  protocolError,
  quote,
  Requests,
  whole,
  type Connection as Socket,
  type Frame,
} from '../core/index.js';
import { key } from '../rdma/index.js';
import type { CallQueue } from './call-queue.js';
import type { AdapterState } from './adapter-state.js';
import type { RemoteMemory } from './region.js';

/** How long the other side's calls may go on after one side has begun to close. */
const GOODBYE_GRACE_MS = 1000;
/** Credits go back by half a queue at a time, and fewer after this long. */
const CREDIT_DELAY_MS = 2;

const remoteMemory = v.object({
  address: whole(),
  key,
  byteLength: whole(),
  access: v.picklist(['read-only', 'read-write']),
  atomics: v.boolean(),
});

const requestSchemas = {
  region: [v.object({ name: v.pipe(v.string(), v.maxLength(controlLimits.nameLength)) }), remoteMemory],
  goodbye: [v.object({}), v.object({})],
} as const;

export interface ControlPeer {
  address: string;
  /** False for a listener that we dialed and would not have let in. It is told of no region. */
  isAdmitted: boolean;
}

/** The TCP connection beside a queue pair. It carries names and credits, and tells when the peer has gone. */
export class Control {
  readonly #socket: Socket;
  readonly #queue: CallQueue;
  readonly #requests: Requests<typeof requestSchemas>;
  #creditsReceived = 0;
  #creditsOwed = 0;
  #creditTimer: NodeJS.Timeout | undefined;

  constructor(
    state: AdapterState,
    socket: Socket,
    queue: CallQueue,
    { address: peer, isAdmitted }: ControlPeer,
    receiveDepths: { ours: number; theirs: number },
  ) {
    this.#socket = socket;
    this.#queue = queue;
    this.#requests = new Requests(requestSchemas, peer, (kind, body) => this.#send(kind, body));
    this.#requests.handle('region', ({ name }) => {
      if (!isAdmitted) throw notSameUser();
      const remote = state.regionsByName.get(name)?.remote;
      if (remote) return remote;
      throw new FarlaneError('REGION_NOT_FOUND', `no region is published as ${quote(name)}`);
    });
    this.#requests.handle('goodbye', async () => {
      queue.expectsEnd = true;
      queue.refusal ??= new FarlaneError('PEER_UNREACHABLE', `${peer} has closed the connection`);
      using deadline = new Deadline('closing', { timeoutMs: GOODBYE_GRACE_MS });
      await deadline.allow(queue.sender.calls.emptied());
      return {};
    });

    queue.sender.limitCredits(receiveDepths.theirs);
    queue.onRepost = (): void => {
      if (++this.#creditsOwed >= receiveDepths.ours >> 1) this.#returnCredits();
      else this.#creditTimer ??= setTimeout(() => this.#returnCredits(), CREDIT_DELAY_MS);
    };
    void queue.closed.then(() => {
      clearTimeout(this.#creditTimer);
      socket.destroy();
      this.#requests.end(queue.refusal!);
    });
    socket.handleWith({
      onFrame: (frame) => this.#receive(frame),
      onEnd: (error) => queue.lose(inContext(`lost ${peer}`, error)),
    });
  }

  region(name: string): Promise<RemoteMemory> {
    return this.#requests.ask('region', { name });
  }

  /** Lets the peer's calls finish, for a moment. */
  async sayGoodbye(deadline: Deadline): Promise<void> {
    this.#queue.expectsEnd = true;
    const answered = this.#requests.ask('goodbye', {}).catch(ignore);
    await allowBriefly(Promise.race([answered, this.#queue.closed]), GOODBYE_GRACE_MS, deadline);
  }

  #returnCredits(): void {
    clearTimeout(this.#creditTimer);
    this.#send(FrameKind.credit, encodeCount(this.#creditsOwed));
    this.#creditTimer = undefined;
    this.#creditsOwed = 0;
  }

  #send(kind: number, body: Buffer): void {
    this.#socket.send(kind, body);
    if (this.#socket.socket.writableLength > controlLimits.unacknowledgedBytes) {
      this.#socket.destroy(protocolError('requests, and does not read the replies'));
    }
  }

  #receive({ kind, body }: Frame): void {
    if (kind === FrameKind.request) return this.#requests.receiveRequest(body);
    if (kind === FrameKind.reply) return this.#requests.receiveReply(body);
    if (kind !== FrameKind.credit) throw protocolError(`a frame of unknown kind ${kind}`);
    const credits = decodeCount(body);
    if ((this.#creditsReceived += credits) > this.#queue.sender.messagesPosted) {
      throw protocolError('credit for messages that were not sent');
    }
    this.#queue.sender.addCredits(credits);
  }
}
