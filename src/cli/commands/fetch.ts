import type { Command } from 'commander';
import { hasCode } from '../../core/index.js';
import { bytesOfShape, shapeOfSlice, TensorFile, writeTensorFile } from '../../store/index.js';
import type { Buffers, Receipt, Slice, TensorDescription } from '../../store/index.js';
import { withHint, wrongCall } from '../failure.js';
import { addToList } from '../options.js';
import type { Work } from '../store/node.js';
import { drawFileWork, drawOn } from '../store/progress-text.js';
import {
  checkSliceFlags,
  matchTensors,
  partOption,
  rulesFor,
  sliceOf,
  sliceOption,
  type SliceFlags,
} from '../store/slices.js';
import { addTakingOptions, runTaking, type TakingFlags } from '../store/taking.js';
import { formatQuantity } from '../units.js';

interface FetchFlags extends TakingFlags, SliceFlags {
  readonly tensor?: string[];
}

interface Wanted {
  readonly name: string;
  readonly slice: Slice | undefined;
  readonly byteLength: number | undefined;
}

export function define(command: Command): void {
  command
    .description(
      "Write tensors of NAME, or one rank's slices of them, into a safetensors file, moving only what differs.",
    )
    .argument('<name>', 'the name that was published')
    .argument('<file>', 'the safetensors file to make or replace')
    .option('--tensor <pattern>', 'take only the tensors that match; may be repeated (default: all)', addToList)
    .addOption(
      sliceOption(
        'take a slice of the tensors that match: DIM, DIM:I/N or DIM:START:END; may be repeated',
        'START:END',
      ),
    )
    .addOption(partOption('take slice I of N equal ones, counted from 0, for each --slice PATTERN=DIM'))
    .option('--only <path>', 'look only in this file, folder or pattern; may be repeated', addToList);
  addTakingOptions(command).action(fetch);
}

function choose(checkpoint: string, listed: readonly TensorDescription[], flags: FetchFlags): Wanted[] {
  // If a name is listed twice, the fetch says which files have it.
  const byName = new Map(listed.map((tensor) => [tensor.name, tensor]));
  const all = [...byName.keys()];
  if (all.length === 0) throw wrongCall(`"${checkpoint}" has no tensors`, 'Take its files with "farlane pull".');
  const rules = rulesFor(all, flags, checkpoint);
  return [...(flags.tensor ? matchTensors(all, flags.tensor, checkpoint) : all)].map((name) => {
    const [{ dtype, shape }, rule] = [byName.get(name)!, rules.get(name)];
    const slice = rule && sliceOf(name, shape, rule);
    return { name, slice, byteLength: bytesOfShape(dtype, shapeOfSlice(shape, slice)) };
  });
}

/** The tensors that the file has already, in memory, so that the fetch moves only what differs from them. */
async function loadEarlier(
  path: string,
  wanted: readonly Wanted[],
  { node, bar, signal }: Work,
): Promise<Buffers | undefined> {
  await using file = await TensorFile.openToReplace(path);
  if (!file) return undefined;
  const fitting = wanted.filter(({ name, byteLength = -1 }) => file.entries.get(name)?.byteLength === byteLength);
  const names = fitting.map(({ name }) => name);
  const { tensors } = await file.load(node.engine, names, { signal, onProgress: drawFileWork(bar, 'reading') });
  return new Map([...tensors].map(([name, tensor]) => [name, tensor.view()]));
}

async function take(
  name: string,
  path: string,
  flags: FetchFlags,
  work: Work,
): Promise<Receipt & { tensorCount: number }> {
  const { node, bar, signal } = work;
  const { store } = node;
  const { from, only, share, allowOlder, countAs } = flags;
  const { version, step } = await store.find(name, { from, step: flags.step, allowOlder, signal });
  const same = { from, version, step, only, signal };
  const wanted = choose(name, await store.tensors(name, same), flags);
  const into = await loadEarlier(path, wanted, work);
  const fetched = await store.fetchTensors(
    name,
    wanted.map(({ name, slice }) => (slice ? { name, ...slice } : name)),
    { ...same, into, share, countAs: false, onProgress: drawOn(bar) },
  );
  await writeTensorFile(path, fetched.buffers, { signal, onProgress: drawFileWork(bar, 'writing') });
  // It counts as a replica only now that the file is there. Nobody waits for a version that has gone meanwhile.
  await store.fetchTensors(name, [], { ...same, share: false, countAs }).catch((error: unknown) => {
    if (!hasCode(error, 'CHECKPOINT_NOT_FOUND', 'PEER_UNREACHABLE', 'TIMEOUT')) throw error;
  });
  const { buffers, ...receipt } = fetched;
  return { ...receipt, tensorCount: buffers.size };
}

async function fetch(name: string, path: string, flags: FetchFlags): Promise<void> {
  checkSliceFlags(flags);
  if (flags.part && !flags.slice)
    throw wrongCall(
      '--part does not say which tensors to slice',
      "Add --slice PATTERN=DIM, such as --slice '*.q_proj.weight=0'.",
    );
  // Before any waiting.
  const earlier = await TensorFile.openToReplace(path).catch((error: unknown) => {
    const hint = 'Name a new file, or a safetensors file that may be replaced.';
    throw withHint(error, hint);
  });
  await earlier?.[Symbol.asyncDispose]();
  await runTaking(name, flags, {
    interruption: { message: 'stopped before the fetch was complete' },
    async take(work) {
      const receipt = await take(name, path, flags, work);
      return { receipt, what: `fetched ${formatQuantity(receipt.tensorCount, 'tensor')} of` };
    },
  });
}
