import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import * as v from 'valibot';
import type { Deadline } from '../deadline.js';
import { FarlaneError } from '../errors.js';
import { notSameUser, UserCheck, type Admission } from './admission.js';
import type { Connection } from './connection.js';
import { encodeJson, FrameKind, protocolError } from './frames.js';
import { check, decodeJson, fromWireError, hex, listUpTo, toWireError, whole, wireError } from './schema.js';

/** The versions of the protocol that this release speaks. The highest that both sides speak is used. */
const PROTOCOL_VERSIONS = [2];

export const randomId = (): string => randomBytes(16).toString('hex');

const hello = v.object({
  versions: listUpTo(64, whole()),
  nonce: hex(32),
  secured: v.boolean(),
  sessionId: v.optional(hex(32)),
});
const challenge = v.object({ version: whole(), nonce: hex(32), engineId: hex(32), knowsSession: v.boolean() });
const proof = v.object({ proof: hex(64) });

/** What ties further connections to the first. The key never crosses the wire. */
export interface SessionKey {
  sessionId: string;
  key: Buffer;
}

export interface HandshakeResult extends SessionKey {
  engineId: string;
  /** False for a listener that we would not have let in. We may use it, and it may use nothing of ours. */
  isAdmitted: boolean;
}

/** The listener has told the dialer that it no longer has the session. */
export class SessionLostError extends FarlaneError {
  constructor(readonly engineId: string) {
    super('PEER_UNREACHABLE', 'the peer no longer knows this connection');
  }
}

export function sendStep(connection: Connection, step: object): void {
  connection.send(FrameKind.handshake, encodeJson(step));
}

export function refuse(connection: Connection, error: unknown): void {
  sendStep(connection, { refusal: toWireError(error) });
  connection.destroy();
}

export async function receiveStep<Step>(
  connection: Connection,
  schema: v.GenericSchema<unknown, Step>,
  deadline: Deadline,
): Promise<Step> {
  const { kind, body } = await connection.next(deadline);
  if (kind !== FrameKind.handshake) throw protocolError(`a frame of kind ${kind} in the handshake`);
  const step = decodeJson(v.looseObject({ refusal: v.optional(wireError) }), body, 'handshake');
  if (step.refusal) throw fromWireError(step.refusal, 'the peer');
  return check(schema, step, 'handshake');
}

/** Signs the facts of one handshake, so that a proof is good for no other connection, side or version. */
function signer(key: Buffer, facts: unknown[]): (label: string) => Buffer {
  return (label) =>
    createHmac('sha256', key)
      .update(JSON.stringify([label, ...facts]))
      .digest();
}

async function expectProof(connection: Connection, expected: Buffer, deadline: Deadline): Promise<void> {
  const step = await receiveStep(connection, proof, deadline);
  if (timingSafeEqual(Buffer.from(step.proof, 'hex'), expected)) return;
  throw new FarlaneError('ACCESS_DENIED', 'the two sides have different secrets', { hint: SECRET_HINT });
}

const SECRET_HINT = 'Give both the same `secret`, or on the command line the same FARLANE_SECRET.';

/** The dialer's side. With a session's key, the connection is a further one of that session. */
export async function greet(
  connection: Connection,
  credentials: Admission | SessionKey,
  deadline: Deadline,
): Promise<HandshakeResult> {
  const session = 'sessionId' in credentials ? credentials : undefined;
  const { secret, needsSameUser } =
    'sessionId' in credentials ? { secret: credentials.key, needsSameUser: false } : credentials;
  const nonce = randomId();
  sendStep(connection, {
    versions: PROTOCOL_VERSIONS,
    nonce,
    secured: secret.length > 0,
    sessionId: session?.sessionId,
  });
  const answer = await receiveStep(connection, challenge, deadline);
  if (!PROTOCOL_VERSIONS.includes(answer.version))
    throw protocolError(`version ${answer.version}, which we did not offer`);
  if (session && !answer.knowsSession) throw new SessionLostError(answer.engineId);
  const sign = signer(secret, [PROTOCOL_VERSIONS, answer.version, nonce, answer.nonce, answer.engineId]);
  using userCheck = secret.length === 0 ? UserCheck.dial(answer.nonce, nonce) : undefined;
  sendStep(connection, { proof: sign('dialer').toString('hex') });
  await expectProof(connection, sign('listener'), deadline);
  const isAdmitted = !needsSameUser || userCheck!.reachedSameUser;
  return { engineId: answer.engineId, isAdmitted, ...(session ?? { sessionId: answer.nonce, key: sign('session') }) };
}

export interface Host {
  engineId: string;
  admission: Admission;
  keyOf(sessionId: string): Buffer | undefined;
}

/** The listener's side. The dialer proves first, so a stranger learns nothing that helps to guess the secret. */
export async function answerGreeting(
  connection: Connection,
  { engineId, admission: { secret, needsSameUser }, ...host }: Host,
  deadline: Deadline,
): Promise<SessionKey & { isNew: boolean }> {
  const { versions, sessionId, ...theirs } = await receiveStep(connection, hello, deadline);
  const version = PROTOCOL_VERSIONS.findLast((ours) => versions.includes(ours));
  if (version === undefined) {
    const message = `it speaks protocol version ${PROTOCOL_VERSIONS.join(', ')}, and was offered ${versions.join(', ')}`;
    throw new FarlaneError('UNSUPPORTED', message, { hint: 'Upgrade the older side.' });
  }
  if (sessionId === undefined && theirs.secured !== secret.length > 0) {
    const message = theirs.secured ? 'it has no secret, and the dialer has one' : 'it needs a secret';
    throw new FarlaneError('ACCESS_DENIED', message, { hint: SECRET_HINT });
  }
  const key = sessionId === undefined ? secret : host.keyOf(sessionId);
  const nonce = randomId();
  // Even a listener that lets in anyone takes part, since the dialer may want to know.
  using userCheck = key?.length === 0 ? UserCheck.listen(nonce) : undefined;
  sendStep(connection, { version, nonce, engineId, knowsSession: sessionId !== undefined && key !== undefined });
  if (!key) throw new SessionLostError(engineId);
  const sign = signer(key, [versions, version, theirs.nonce, nonce, engineId]);
  await expectProof(connection, sign('dialer'), deadline);
  if (userCheck && needsSameUser && !userCheck.heardFromSameUser(theirs.nonce)) throw notSameUser();
  sendStep(connection, { proof: sign('listener').toString('hex') });
  return sessionId === undefined
    ? { isNew: true, sessionId: nonce, key: sign('session') }
    : { isNew: false, sessionId, key };
}
