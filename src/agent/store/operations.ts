// The requests for the checkpoint store. Their `options` are those of the store's calls, which check them.
import * as v from 'valibot';
import { FarlaneError, ignore, whole } from '../../core/index.js';
import type { Fetched, Receipt, Store, TensorData, WaitForReplicasOptions } from '../../store/index.js';
import { operation, unchecked, type Call, type Operation } from '../operation.js';
import { ClientStore, viewsOf } from './client-store.js';
import { Selection, sliceSchema, wantedSchema } from './selection.js';

const named = { name: unchecked<string>(), options: v.optional(v.record(v.string(), v.unknown()), {}) };
const inFolder = { ...named, folder: v.string() };
const ofSelection = { selection: whole() };
const batch = { ...ofSelection, first: whole(), count: whole() };
/** One with no `dtype` is a file. */
const publishedSchema = v.object({
  name: v.string(),
  dtype: v.optional(v.string()),
  shape: v.optional(v.array(whole()), []),
  slice: v.optional(sliceSchema),
});

const selectionOf = ({ session }: Call, id: number): Selection => session.resource(id, Selection, 'the selection');

const receiptOf = (fetched: Fetched): Receipt => ({ ...fetched, buffers: undefined }) as Receipt;

/** For a call that leaves nothing behind. */
const asking = (ask: (store: Store, name: string, options: object) => Promise<unknown>): Operation =>
  operation(named, async ({ name, options }, { session, wait }) => ({
    result: await ask(await ClientStore.of(session).store, name, { ...options, ...wait }),
  }));

export const storeOperations: Record<string, Operation> = {
  'store.open': operation({}, async (_, { session }) => {
    await ClientStore.of(session).store;
    return {};
  }),
  'store.find': asking((store, name, options) => store.find(name, options)),
  'store.list': asking((store, prefix, options) => store.list(prefix, options)),
  'store.tensors': asking((store, name, options) => store.tensors(name, options)),
  'store.waitFor': asking((store, name, options) => store.waitFor(name, options)),
  'store.waitForReplicas': asking((store, name, options) =>
    store.waitForReplicas(name, options as WaitForReplicasOptions),
  ),
  'store.withdraw': operation(named, async ({ name }, { session, wait }) => ({
    result: await ClientStore.of(session).withdraw(name, wait),
  })),
  'store.dropReplica': operation(named, async ({ name }, { session, wait }) => ({
    result: await ClientStore.of(session).dropReplica(name, wait),
  })),

  'store.publishFolder': operation(inFolder, async ({ name, folder, options }, { session, wait }) => ({
    result: await ClientStore.of(session).offer(name, (store, owner) =>
      store.publish(name, folder, { ...options, ...wait, owner }),
    ),
  })),
  'store.pull': operation(inFolder, async ({ name, folder, options }, { session, wait }) => ({
    result: await ClientStore.of(session).offer(name, (store, owner) =>
      store.pull(name, folder, { countAs: options.only ? false : owner, ...options, ...wait, owner }),
    ),
  })),
  'store.seed': operation(inFolder, async ({ name, folder, options }, { session, wait }) => ({
    result: await ClientStore.of(session).offer(name, (store, owner) =>
      store.seed(name, folder, { ...options, ...wait, owner }),
    ),
  })),

  'store.publish': operation(
    { ...named, tensors: v.array(publishedSchema) },
    async ({ name, tensors, options }, { session, binary, wait }) => {
      const client = ClientStore.of(session);
      const { views, regions } = viewsOf(session, binary, tensors.length);
      const contents = new Map<string, TensorData | Buffer>();
      for (const [index, { name: key, dtype, shape, slice }] of tensors.entries()) {
        if (contents.has(key)) throw new FarlaneError('INVALID_ARGUMENT', `${JSON.stringify(key)} is given twice`);
        const data = views[index]!;
        contents.set(key, dtype === undefined ? data : { dtype, shape, data, slice });
      }
      // Before anything is awaited, since a client that cancels may ask at once whether the memory is free.
      const onRelease = client.retain(regions);
      const publish = (store: Store, owner: string): Promise<unknown> =>
        store.publish(name, contents, { ...options, ...wait, owner, onRelease });
      try {
        return { result: await client.offer(name, publish) };
      } catch (error) {
        onRelease();
        throw error;
      }
    },
  ),
  'store.isPublished': operation({ memories: v.array(whole()) }, ({ memories }, { session }) => ({
    result: memories.map((id) => ClientStore.of(session).isPublished(session.memory.regionOf(id))),
  })),

  'store.select': operation(
    { ...named, tensors: v.array(wantedSchema), all: v.optional(v.boolean(), false) },
    async ({ name, tensors: wanted, all, options }, { session, wait }) => {
      const selection = await Selection.open(await ClientStore.of(session).store, name, { wanted, all, options }, wait);
      const { checkpoint, tensors } = selection;
      return { selection: await session.keep(selection, wait.signal), checkpoint, tensors };
    },
  ),
  'store.read': operation({ ...batch, share: v.boolean() }, async ({ selection, first, count, share }, call) => {
    const { session, binary, wait } = call;
    const { views, regions } = viewsOf(session, binary, count);
    const fetched = await selectionOf(call, selection).read(first, views, { share, ...wait });
    await (share ? ClientStore.of(session).serve(fetched, binary, regions) : fetched.close());
    return { result: receiptOf(fetched) };
  }),
  'store.readAhead': operation(batch, ({ selection, first, count }, call) => {
    selectionOf(call, selection).readAhead(first, viewsOf(call.session, call.binary, count).views);
    return {};
  }),
  'store.waitForRead': operation(ofSelection, async ({ selection }, call) => ({
    result: receiptOf(await selectionOf(call, selection).waitForRead(call.wait)),
  })),
  'store.holds': operation(batch, ({ selection, first, count }, call) => ({
    result: selectionOf(call, selection).holds(first, viewsOf(call.session, call.binary, count).views),
  })),
  'store.count': operation(
    { ...ofSelection, countAs: v.optional(v.string()) },
    async ({ selection, countAs }, call) => {
      const options = { countAs: countAs ?? ClientStore.of(call.session).id, share: false, ...call.wait };
      // The client has its tensors, even if the publisher has gone since and there is nobody left to tell.
      await selectionOf(call, selection)
        .read(0, [], options)
        .then((fetched) => fetched.close(), ignore);
      return {};
    },
  ),
};
