import * as v from 'valibot';
import { Deadline, FarlaneError, printable, whole } from '../../core/index.js';
import { operation, type Call, type Operation } from '../operation.js';
import { decodeNumbers, decodePieces } from '../pieces.js';
import type { Range } from './registry.js';
import { Transfers } from './transfers.js';

const transfersOf = ({ session }: Call, id: number): Transfers => session.resource(id, Transfers, 'the TransferEngine');

const ofTransfers = { transfers: whole() };
const withPeer = { ...ofTransfers, peer: v.string() };
const withDirection = { ...withPeer, isWrite: v.boolean() };
const range = v.object({
  address: whole(),
  length: v.pipe(whole(), v.minValue(1)),
  isShared: v.optional(v.boolean()),
  isReadOnly: v.optional(v.boolean()),
});

const deadlineOf = (peer: string, { wait }: Call): Deadline => new Deadline(`the call to ${printable(peer)}`, wait);

export const transferOperations: Record<string, Operation> = {
  'transfers.open': operation({}, async (_, { session, binary, wait }) => {
    const transfers = new Transfers(session.engine, session.memory.locate(binary).regions);
    return { transfers: await session.keep(transfers, wait.signal) };
  }),

  'transfers.register': operation({ ...ofTransfers, ranges: v.array(range) }, async ({ transfers, ranges }, call) => {
    const located = ranges.map(({ isShared, ...each }): Range => {
      if (!isShared) return each;
      const { region, address } = call.session.memory.find(each.address, each.length);
      return { ...each, shared: { region, offset: each.address - address } };
    });
    await transfersOf(call, transfers).registry.register(located);
    return {};
  }),

  'transfers.unregister': operation({ ...ofTransfers, addresses: v.array(whole()) }, async (body, call) => {
    using deadline = new Deadline('unregistering', call.wait);
    await transfersOf(call, body.transfers).registry.unregister(body.addresses, deadline);
    return {};
  }),

  'transfers.serve': operation(
    { ...ofTransfers, failures: v.optional(v.array(v.object({ index: whole(), message: v.string() })), []) },
    async ({ transfers, failures }, call) => {
      using deadline = new Deadline('waiting for copies', call.wait);
      const copies = await transfersOf(call, transfers).copies.take(failures, deadline);
      return {
        copies: copies.map(({ slot, intoSlot, count }) => ({ slot, intoSlot, count })),
        binary: Buffer.concat(copies.map(({ pieces }) => pieces)),
      };
    },
  ),

  'transfers.probe': operation(withPeer, async ({ transfers, peer }, call) => {
    using deadline = deadlineOf(peer, call);
    const target = await transfersOf(call, transfers).target(peer, deadline);
    return { firstAddress: (await deadline.race(target.fetchTable())).registrations[0]?.address };
  }),

  'transfers.find': operation(withDirection, async ({ transfers, peer, isWrite }, call) => {
    const pieces = { isWrite, ...decodePieces(call.binary) };
    using deadline = deadlineOf(peer, call);
    const target = await transfersOf(call, transfers).target(peer, deadline);
    const { version } = await target.find(pieces, undefined, deadline);
    return { asOf: { id: target.peer.id, version } };
  }),

  'transfers.move': operation(
    { ...withDirection, isSlot: v.boolean(), asOf: v.nullish(v.object({ id: v.string(), version: whole() })) },
    async ({ transfers, peer, isWrite, isSlot, asOf }, call) => {
      const { binary } = call;
      if (binary.length % 24 !== 0) {
        throw new FarlaneError(
          'INVALID_ARGUMENT',
          'each piece must have an address, a length and an address at the peer',
        );
      }
      const third = binary.length / 3;
      const { regions, ranges } = call.session.memory.locate(binary.subarray(0, 2 * third));
      if (isSlot && regions.length > 1) {
        throw new FarlaneError('INVALID_ARGUMENT', 'the pieces of a slot must lie in one memory');
      }
      const lengths = decodeNumbers(binary.subarray(third, 2 * third));
      const pieces = { isWrite, addresses: decodeNumbers(binary.subarray(2 * third)), lengths };
      using deadline = deadlineOf(peer, call);
      const target = await transfersOf(call, transfers).target(peer, deadline);
      if (asOf && asOf.id !== target.peer.id) {
        throw new FarlaneError('REGION_GONE', `${target.peer.address} has restarted during the transfer`);
      }
      const found = await target.find(pieces, asOf?.version, deadline);
      if (await target.move(pieces, { regions, ranges, isSlot }, found, deadline)) return {};
      return { needsSlots: true, asOf: { id: target.peer.id, version: found.version } };
    },
  ),
};
