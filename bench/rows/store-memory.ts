import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { Engine, type Region, type RemoteRegion } from 'farlane';
import { Store } from 'farlane/store';
import { Pattern } from '#src/cli/load/pattern.js';
import { expectPattern } from '#src/cli/load/workload.js';
import { GIB, MIB } from '#src/cli/units.js';
import { Program } from '../../test/support/programs.js';
import { median, type Report, type Series } from '../report.js';
import type { Row } from '../row.js';
import { addressOf, NAME, SECRET, secondsOf } from '../store/commands.js';

const SCRIPT = fileURLToPath(new URL('../store/publisher-main.js', import.meta.url));
const SIZE_BYTES = GIB;
const CALL_BYTES = 8 * MIB;
const CALLS_IN_FLIGHT = 4;

async function readInCalls(remote: RemoteRegion, local: Region): Promise<void> {
  const lane = async (_: unknown, index: number): Promise<void> => {
    for (let offset = index * CALL_BYTES; offset < SIZE_BYTES; offset += CALLS_IN_FLIGHT * CALL_BYTES) {
      await remote.read(local, { localOffset: offset, remoteOffset: offset, length: CALL_BYTES });
    }
  };
  await Promise.all(Array.from({ length: CALLS_IN_FLIGHT }, lane));
}

async function run(report: Report): Promise<void> {
  await using publisher = new Program([process.execPath, SCRIPT, NAME, String(SIZE_BYTES)], { FARLANE_SECRET: SECRET });
  await using engine = await Engine.start({ transports: ['tcp'], secret: SECRET });
  const store = await Store.open(engine);
  const local = await engine.allocate(SIZE_BYTES);
  const [expected, other] = [new Pattern(NAME), new Pattern()];
  const from = await engine.connect(await addressOf(publisher));
  const remote = await from.region(NAME);
  await remote.read(local);

  /** `move` returns where the bytes are, and what to close after they have been compared. */
  const measure = (
    label: string,
    method: string,
    move: () => Promise<[Region, AsyncDisposable?]>,
    isNew = false,
  ): Series =>
    report.measure({ label, unit: 'GB/s', method }, async () => {
      // Otherwise only some would get pages that another had just freed, which a virtual machine gives far sooner.
      if (isNew) {
        await using spare = await engine.allocate(SIZE_BYTES);
        await remote.read(spare);
      } else other.fill(local, SIZE_BYTES);
      let result!: [Region, AsyncDisposable?];
      const seconds = await secondsOf(async () => (result = await move()));
      expectPattern(expected, result[0], 0, SIZE_BYTES);
      await result[1]?.[Symbol.asyncDispose]();
      return SIZE_BYTES / seconds / 1e9;
    });
  const fetch = async (into?: Record<string, Region>): Promise<[Region, AsyncDisposable]> => {
    const fetched = await store.fetch(NAME, { from, into });
    assert.equal(fetched.movedBytes, SIZE_BYTES);
    return [fetched.buffers.get(NAME)!.region, fetched];
  };

  const touched = 'into touched memory that holds other bytes';
  const ours = measure('fetch', `1 GiB, every shard hashed, ${touched}`, () => fetch({ [NAME]: local }));
  const references = [
    measure('engine, one read', `1 GiB, ${touched}`, () => remote.read(local).then(() => [local])),
    measure('engine, 8 MiB reads', 'the same, 4 in flight', () => readInCalls(remote, local).then(() => [local])),
  ];
  const fresh = measure('fetch, new memory', 'with the time to allocate and touch it', () => fetch(), true);
  const freshReference = measure(
    'engine, new memory',
    'the same, 8 MiB reads',
    async () => {
      const region = await engine.allocate(SIZE_BYTES);
      await readInCalls(remote, region);
      return [region, region];
    },
    true,
  );
  await report.warmUp();
  await report.runRounds();
  const [best] = references.toSorted((one, another) => median(another.samples) - median(one.samples));
  report.ratio(ours, best!, { atLeast: 0.8 });
  report.ratio(fresh, freshReference);
}

export const storeMemory: Row = { name: 'store-memory', title: 'a checkpoint from memory to memory, over tcp', run };
