// Gets between a real store and the requests of its peers, to hold a fetch at a known point or to spoil it.
import { createHash } from 'node:crypto';
import { Engine } from 'farlane';
import { deferred } from '#src/core/async.js';
import type { StoreReply } from '#src/store/swarm/messages.js';
import { waitUntil } from '../support/waiting.js';
import type { Node } from './support.js';

type Meddler = (type: string, body: object, answer: (body?: object) => Promise<unknown>) => unknown;

export function meddle({ engine }: Node, meddler: Meddler): void {
  const { services } = Engine.insideOf(engine);
  const serve = services.serve.bind(services);
  services.serve = async (link, request) =>
    await meddler(request.type, request.body as object, (body) => serve(link, body ? { ...request, body } : request));
}

/** The node lends this many shards, one at a time, and keeps further requests waiting until `lift`. */
export function ration(node: Node, shardCount: number) {
  const lifted = deferred();
  let [leftCount, returnedCount] = [shardCount, 0];
  meddle(node, async (type, body, answer) => {
    if (type === 'giveBack') returnedCount++;
    if (type !== 'borrow') return answer();
    returnedCount += (body as { returned: number[] }).returned.length;
    if (leftCount-- > 0) return answer({ ...body, limitBytes: 0 });
    await lifted.promise;
    return answer();
  });
  return {
    /** Resolves once all of them have been checked and kept. */
    spent: () => waitUntil(`${shardCount} shards have arrived`, () => returnedCount >= shardCount),
    lift: () => lifted.resolve(),
  };
}

export function onLoan(node: Node, visit: (loan: StoreReply<'borrow'>) => unknown): void {
  meddle(node, async (type, _, answer) => {
    const reply = await answer();
    if (type === 'borrow') await visit(reply as StoreReply<'borrow'>);
    return reply;
  });
}

/** The node claims to hold `model`, with these bytes for a manifest. */
export function offerManifest(node: Node, bytes: Buffer, version = versionOf(bytes)): void {
  const replies: Record<string, object> = {
    describe: { checkpoint: { name: 'model', version, publishedAtMs: 1, byteLength: 0, fileCount: 0 } },
    visit: { visitId: 1, manifestBytes: bytes.length },
    manifest: { base64: bytes.toString('base64') },
  };
  meddle(node, (type, _, answer) => replies[type] ?? answer());
}

export const versionOf = (bytes: Buffer) => createHash('sha256').update(bytes).digest('hex').slice(0, 24);
