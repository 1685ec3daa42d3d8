// Checks the tensors that a user publishes or asks for.
import { FarlaneError, invalid, oneOf, optional, OptionNames, quote, text, wholeNumber } from '../../core/index.js';
import type { Region } from '../../transfer/index.js';
import { asBuffer, entriesOf } from '../copies/buffers.js';
import { storeLimits } from '../limits.js';
import { bytesOfShape, problemWithSlice, shapeOfSlice, type Shaped } from '../manifest/boxes.js';
import type { Slice, TensorData } from '../types.js';
import { DTYPES, METADATA_KEY } from './safetensors.js';

const tensorNames = OptionNames.of<TensorData>()(['dtype', 'shape', 'data', 'slice']);
const sliceNames = OptionNames.of<Slice>()(['dim', 'start', 'end']);

/** `byteLength` is that of the whole tensor, as `shape` is. */
export interface GivenTensor extends TensorData {
  byteLength: number;
  name: string;
}

export interface GivenContents {
  buffers: Map<string, Region | Uint8Array>;
  tensors: GivenTensor[];
}

/** It may be empty. */
function mapList<Item>(what: string, value: unknown, readItem: (item: unknown) => Item): Item[] {
  if (!Array.isArray(value)) throw invalid(what, 'an array', value);
  return Array.from(value, readItem);
}

function readSlice(name: string, value: unknown): Slice {
  sliceNames.check(value, `the slice of ${quote(name)}`);
  const read = (field: keyof Slice): number => wholeNumber(`${field} of ${quote(name)}`, (value as Slice)[field]);
  return { dim: read('dim'), start: read('start'), end: read('end') };
}

export function checkSlice(name: string, tensor: Shaped, slice: Slice | undefined): void {
  const problem = slice && problemWithSlice(tensor, slice);
  if (problem) throw new FarlaneError('INVALID_ARGUMENT', `the tensor ${quote(name)} has no such slice: ${problem}`);
}

function readTensor(name: string, given: TensorData): GivenTensor {
  tensorNames.check(given);
  if (text("a tensor's name", name, storeLimits.pathBytes) === METADATA_KEY || /\p{Cs}/u.test(name))
    throw invalid("a tensor's name", `whole characters, and not ${METADATA_KEY}`, name);
  const dtype = oneOf(`the dtype of ${quote(name)}`, given.dtype, DTYPES);
  const shape = mapList(`the shape of ${quote(name)}`, given.shape, (extent) =>
    wholeNumber(`each extent of ${quote(name)}`, extent),
  );
  const byteLength = bytesOfShape(dtype, shape)!;
  if (shape.length > storeLimits.dimensions || !Number.isSafeInteger(byteLength)) {
    const expected = `one of up to ${storeLimits.dimensions} dimensions that makes a whole number of bytes`;
    throw invalid(`the shape of ${quote(name)}`, expected, given.shape);
  }
  const data = asBuffer(given.data);
  if (!data) throw invalid(`the data of ${quote(name)}`, 'a region or a typed array', given.data);
  const tensor = { name, dtype, shape, byteLength, data, slice: optional(given.slice, (it) => readSlice(name, it)) };
  checkSlice(name, tensor, tensor.slice);
  const own = shapeOfSlice(shape, tensor.slice);
  if (bytesOfShape(dtype, own) === data.byteLength) return tensor;
  const needed = `${dtype} of shape [${own.join(', ')}] has ${bytesOfShape(dtype, own)}`;
  throw new FarlaneError('INVALID_ARGUMENT', `the data of ${quote(name)} has ${data.byteLength} bytes, and ${needed}`, {
    hint: 'With `slice`, `shape` is that of the whole tensor, and `data` holds only the slice.',
  });
}

export function readContents(value: unknown): GivenContents {
  const contents: GivenContents = { buffers: new Map(), tensors: [] };
  for (const [name, item] of entriesOf('the content', value)) {
    const buffer = asBuffer(item);
    if (buffer) contents.buffers.set(name, buffer);
    else if (item && typeof item === 'object' && 'data' in item)
      contents.tensors.push(readTensor(name, item as TensorData));
    else throw invalid(`${quote(name)} in the content`, 'a region, a Uint8Array or { dtype, shape, data }', item);
  }
  return contents;
}

/** The slice of each tensor that is wanted, or undefined for all of it. */
export function readWanted(value: unknown): Map<string, Slice | undefined> {
  const wanted = new Map<string, Slice | undefined>();
  mapList('the tensors', value, (item) => {
    const { name: given, ...rest } = (typeof item === 'object' && item ? item : { name: item }) as { name: unknown };
    const name = text('each of the tensors', given, storeLimits.pathBytes);
    const slice = Object.values(rest).some((field) => field !== undefined) ? readSlice(name, rest) : undefined;
    if (wanted.has(name) && JSON.stringify(wanted.get(name)) !== JSON.stringify(slice)) {
      throw new FarlaneError('INVALID_ARGUMENT', `two slices of ${quote(name)} are asked for`, {
        hint: 'Fetch the second with another call.',
      });
    }
    wanted.set(name, slice);
  });
  return wanted;
}
