import { createHash } from 'node:crypto';
import { FarlaneError, ignore, protocolError, type Body, type Deadline } from '../../core/index.js';
import { idOf, isStored, ownerOf } from '../model/ids.js';
import type { Staged } from '../storage/backend.js';
import { hashOf, nodeOfHash, type Dictionary } from '../storage/dictionary.js';
import type { Partition, Version } from '../storage/partition.js';
import type { Member } from './member.js';
import { clusterLimits, decodeWords, encodeWords, type ClusterRequests } from './messages.js';
import { pace } from '../pace.js';

const REQUESTS_IN_FLIGHT = 8;

export type OwnTerms = Pick<Partition, 'node' | 'nodeCount'> & { dictionary: Dictionary };

const digestOf = (bytes: Uint8Array): string => createHash('sha256').update(bytes).digest('hex');
const lacksTerm = (): FarlaneError => new FarlaneError('PROTOCOL_ERROR', 'it lacks a term of the same input');

export function answerResolve({ keyCount, bytes }: Body<ClusterRequests, 'resolve'>, own: OwnTerms): Uint8Array {
  const [keyEnds, text] = [decodeWords(bytes.subarray(0, 4 * keyCount), keyCount), bytes.subarray(4 * keyCount)];
  const ids = keyEnds.map((end, at) => {
    const start = keyEnds[at - 1] ?? 0;
    if (start > end || end > text.length) throw protocolError('a term outside its text');
    const index = own.dictionary.indexOfBytes(text, start, end);
    if (index < 0) throw lacksTerm();
    return idOf(index, own.node, own.nodeCount);
  });
  return encodeWords(ids);
}

/** A key that is too long for a request is found by its digest. */
export function answerResolveLong(request: Body<ClusterRequests, 'resolveLong'>, own: OwnTerms): number {
  const { hash, byteLength, digest } = request;
  const index = own.dictionary.findIndex(hash, (key) => key.length === byteLength && digestOf(key) === digest);
  if (index < 0) throw lacksTerm();
  return idOf(index, own.node, own.nodeCount);
}

class Batch {
  readonly places: number[] = [];
  readonly ends = new Uint32Array(clusterLimits.resolvedKeys);
  readonly text = Buffer.allocUnsafe(clusterLimits.resolvedBytes);
  byteLength = 0;

  fits(key: Uint8Array): boolean {
    return this.places.length < this.ends.length && this.byteLength + key.length <= this.text.length;
  }

  add(place: number, key: Uint8Array): void {
    this.text.set(key, this.byteLength);
    this.ends[this.places.push(place) - 1] = this.byteLength += key.length;
  }
}

/** Asks the owners, which must all have staged this version, for the ids of their terms. */
export async function resolveForeign(
  { text, starts }: Staged['foreign'],
  version: Version,
  others: readonly Member[],
  deadline: Deadline,
): Promise<Uint32Array> {
  const nodeCount = others.length + 1;
  const byNode = new Map(others.map((member) => [member.node, { member, batch: new Batch() }]));
  const ids = new Uint32Array(Math.max(0, starts.length - 1));
  const inFlight: Promise<void>[] = [];
  const track = async (member: Member, places: number[], answer: Promise<ArrayLike<number>>): Promise<void> => {
    const taken = answer.then((found) =>
      places.forEach((place, at) => {
        const id = (ids[place] = found[at]!);
        if (!isStored(id) || ownerOf(id, nodeCount) !== member.node)
          throw protocolError(`an id not of ${member.title}`);
      }),
    );
    taken.catch(ignore);
    await (inFlight.push(taken) > REQUESTS_IN_FLIGHT ? inFlight.shift() : pace());
  };
  const send = (member: Member, { places, ends, text: keys, byteLength }: Batch): Promise<void> => {
    const bytes = Buffer.concat([encodeWords(ends, places.length), keys.subarray(0, byteLength)]);
    const body = { version, keyCount: places.length, bytes };
    const answer = member.ask('resolve', body, deadline).then((reply) => decodeWords(reply.bytes, places.length));
    return track(member, places, answer);
  };
  for (let place = 0; place < ids.length; place++) {
    const key = text.subarray(starts[place], starts[place + 1]);
    const hash = hashOf(key, 0, key.length);
    const owner = byNode.get(nodeOfHash(hash, nodeCount))!;
    if (key.length > clusterLimits.resolvedBytes) {
      const body = { version, hash, byteLength: key.length, digest: digestOf(key) };
      const answer = owner.member.ask('resolveLong', body, deadline).then(({ id }) => [id]);
      await track(owner.member, [place], answer);
      continue;
    }
    if (!owner.batch.fits(key)) {
      await send(owner.member, owner.batch);
      owner.batch = new Batch();
    }
    owner.batch.add(place, key);
  }
  for (const { member, batch } of byNode.values()) if (batch.places.length > 0) await send(member, batch);
  await Promise.all(inFlight);
  return ids;
}
