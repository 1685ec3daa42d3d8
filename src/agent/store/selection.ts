// Tensors of one version that a client has chosen, and reads in one or more batches.
import { isDeepStrictEqual } from 'node:util';
import * as v from 'valibot';
import { Deadline, FarlaneError, ignore, quote, whole, type WaitOptions } from '../../core/index.js';
import type {
  Checkpoint,
  Fetched,
  FetchTensorsOptions,
  Holds,
  ListTensorsOptions,
  Slice,
  Store,
  TensorDescription,
  WantedTensor,
} from '../../store/index.js';
import type { Resource } from '../session.js';

export const sliceSchema = v.object({ dim: whole(), start: whole(), end: whole() });

export const wantedSchema = v.object({
  /** Tied weights have several. The last that the version has is read, as torch's `load_state_dict` ends up with. */
  names: v.pipe(v.array(v.string()), v.nonEmpty()),
  slice: v.optional(sliceSchema),
  /** These are the client's tensor's, and must be the version's. */
  dtype: v.optional(v.string()),
  shape: v.optional(v.array(whole())),
  wholeShape: v.optional(v.array(whole())),
});
type Wanted = v.InferOutput<typeof wantedSchema>;

export interface Selected {
  name: string;
  dtype: string;
  /** For a slice, that of the slice. */
  shape: number[];
  slice?: Slice;
}

const MAX_LISTED_PROBLEMS = 5;
const show = (shape: readonly number[]): string => `[${shape.join(', ')}]`;
const toWanted = ({ name, slice }: Pick<Selected, 'name' | 'slice'>): WantedTensor =>
  slice ? { name, ...slice } : name;

/** Gives the tensor to read, or what is wrong. */
function match(wanted: Wanted, byName: Map<string, TensorDescription>): Selected | string {
  const found = byName.get(wanted.names.findLast((name) => byName.has(name)) ?? wanted.names[0]!);
  if (!found) return `it has no ${quote(wanted.names[0]!)}`;
  const { name, dtype } = found;
  const { slice } = wanted;
  if (wanted.dtype !== undefined && wanted.dtype !== dtype)
    return `${quote(name)} is ${dtype}, and yours is ${wanted.dtype}`;
  if (wanted.wholeShape && !isDeepStrictEqual(wanted.wholeShape, found.shape))
    return `${quote(name)} has the shape ${show(found.shape)}, and yours is a shard of ${show(wanted.wholeShape)}`;
  if (slice && !(slice.start <= slice.end && slice.end <= (found.shape[slice.dim] ?? -1)))
    return `${quote(name)} has the shape ${show(found.shape)}, and so no ${slice.start}:${slice.end} in dimension ${slice.dim}`;
  const shape = slice ? found.shape.with(slice.dim, slice.end - slice.start) : found.shape;
  if (wanted.shape && !isDeepStrictEqual(wanted.shape, shape))
    return `${slice ? 'the slice of ' : ''}${quote(name)} has the shape ${show(shape)}, and yours ${show(wanted.shape)}`;
  return { name, dtype, shape, slice };
}

function matchAll({ name }: Checkpoint, listed: TensorDescription[], wanted: Wanted[], all: boolean): Selected[] {
  const byName = new Map(listed.map((tensor) => [tensor.name, tensor]));
  const named = new Map(wanted.map((each) => [each.names[0]!, each]));
  const names = all ? [...new Set([...byName.keys(), ...named.keys()])] : undefined;
  const matches = (names?.map((each) => named.get(each) ?? { names: [each] }) ?? wanted).map((each) =>
    match(each, byName),
  );
  const problems = matches.filter((each) => typeof each === 'string');
  if (problems.length === 0) return matches as Selected[];
  const more = problems.length > MAX_LISTED_PROBLEMS ? `; and ${problems.length - MAX_LISTED_PROBLEMS} more` : '';
  const message = `the tensors do not fit ${quote(name)}: ${problems.slice(0, MAX_LISTED_PROBLEMS).join('; ')}${more}`;
  throw new FarlaneError('INVALID_ARGUMENT', message);
}

export class Selection implements Resource {
  readonly #store: Store;
  readonly #options: ListTensorsOptions;
  readonly #controller = new AbortController();
  #ahead: Promise<Fetched> | undefined;

  private constructor(
    store: Store,
    options: ListTensorsOptions,
    readonly checkpoint: Checkpoint,
    readonly tensors: Selected[],
  ) {
    this.#store = store;
    this.#options = options;
  }

  /** With `all` it has every tensor of the version, and `wanted` only says more about some. */
  static async open(
    store: Store,
    name: string,
    { wanted, all, options }: { wanted: Wanted[]; all: boolean; options: ListTensorsOptions },
    wait: WaitOptions,
  ): Promise<Selection> {
    // Ranks that have fetched the same tensors may be the only holders left.
    const same = all ? undefined : wanted.map(({ names, slice }) => toWanted({ name: names.at(-1)!, slice }));
    const checkpoint = await store.find(name, { ...options, wanted: same, ...wait });
    const pinned = { ...options, version: checkpoint.version, step: checkpoint.step };
    const listed = await store.tensors(name, { ...pinned, wanted: same, ...wait });
    return new Selection(store, pinned, checkpoint, matchAll(checkpoint, listed, wanted, all));
  }

  /** Reads the tensors from `first` on, one into each view. */
  async read(first: number, views: Buffer[], options: FetchTensorsOptions): Promise<Fetched> {
    const settings = { ...this.#options, countAs: false as const, ...options, into: this.#into(first, views) };
    const wanted = this.tensors.slice(first, first + views.length).map(toWanted);
    try {
      return await this.#store.fetchTensors(this.checkpoint.name, wanted, settings);
    } catch (error) {
      // A FetchError tells what the pieces hold, and those may be only the client's staging memory.
      throw error instanceof FarlaneError && 'buffers' in error ? error.cause : error;
    }
  }

  /** Begins a read that goes on while the client does something else. */
  readAhead(first: number, views: Buffer[]): void {
    if (this.#ahead) throw new FarlaneError('INVALID_ARGUMENT', 'the last read has not been waited for');
    this.#ahead = this.read(first, views, { share: false, signal: this.#controller.signal });
    this.#ahead.catch(ignore);
  }

  async waitForRead(wait: WaitOptions): Promise<Fetched> {
    if (!this.#ahead) throw new FarlaneError('INVALID_ARGUMENT', 'no read has begun');
    using deadline = new Deadline(`fetching ${quote(this.checkpoint.name)}`, wait);
    const giveUp = (): void => this.#controller.abort(deadline.reason);
    deadline.addListener(giveUp);
    const fetched = await this.#ahead.finally(() => {
      deadline.removeListener(giveUp);
      this.#ahead = undefined;
    });
    await fetched.close();
    return fetched;
  }

  holds(first: number, views: Buffer[]): Holds[] {
    return [...this.#store.holdsOf(this.#into(first, views)).values()];
  }

  async close(): Promise<void> {
    this.#controller.abort(new FarlaneError('CLOSED', 'the client has given up the request'));
    await this.#ahead?.then((fetched) => fetched.close(), ignore);
  }

  #into(first: number, views: Buffer[]): Map<string, Buffer> {
    if (first + views.length > this.tensors.length)
      throw new FarlaneError('OUT_OF_RANGE', `the selection has only ${this.tensors.length} tensors`);
    return new Map(views.map((view, index) => [this.tensors[first + index]!.name, view]));
  }
}
