// A model with the proportions of Llama, in BF16. Its bytes are the same in every process.
import assert from 'node:assert/strict';
import { appendFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Engine } from 'farlane';
import type { Slice } from 'farlane/store';
import { Pattern } from '#src/cli/load/pattern.js';
import { encodeHeader } from '#src/store/tensors/safetensors.js';

const [HIDDEN, KEY_VALUE, INTERMEDIATE, VOCABULARY, LAYER_COUNT] = [2048, 512, 5632, 32_000, 9];
const ELEMENT_BYTES = 2;
/** Of 4 KiB. */
export const SMALL_TENSOR = 'model.norm.weight';

export interface ModelTensor {
  name: string;
  dtype: string;
  shape: number[];
  byteLength: number;
  data: Buffer;
}

function shapesOfLayer(layer: number): [string, number[]][] {
  return Object.entries({
    input_layernorm: [HIDDEN],
    'self_attn.q_proj': [HIDDEN, HIDDEN],
    'self_attn.k_proj': [KEY_VALUE, HIDDEN],
    'self_attn.v_proj': [KEY_VALUE, HIDDEN],
    'self_attn.o_proj': [HIDDEN, HIDDEN],
    post_attention_layernorm: [HIDDEN],
    'mlp.gate_proj': [INTERMEDIATE, HIDDEN],
    'mlp.up_proj': [INTERMEDIATE, HIDDEN],
    'mlp.down_proj': [HIDDEN, INTERMEDIATE],
  }).map(([name, shape]) => [`model.layers.${layer}.${name}.weight`, shape]);
}

const SHAPES: [string, number[]][] = [
  ['model.embed_tokens.weight', [VOCABULARY, HIDDEN]],
  ...Array.from({ length: LAYER_COUNT }, (_, layer) => shapesOfLayer(layer)).flat(),
  [SMALL_TENSOR, [HIDDEN]],
  ['lm_head.weight', [VOCABULARY, HIDDEN]],
];

const bytesOf = (shape: number[]): number => shape.reduce((total, extent) => total * extent, ELEMENT_BYTES);

export const MODEL_BYTES = SHAPES.reduce((total, [, shape]) => total + bytesOf(shape), 0);

/** Views of one new region. */
export async function makeModel(engine: Engine): Promise<ModelTensor[]> {
  const region = await engine.allocate(MODEL_BYTES);
  new Pattern('model').fill(region, MODEL_BYTES);
  let end = 0;
  return SHAPES.map(([name, shape]) => {
    const byteLength = bytesOf(shape);
    return { name, dtype: 'BF16', shape, byteLength, data: region.view((end += byteLength) - byteLength, byteLength) };
  });
}

export function writeModel(folder: string, files: Record<string, readonly ModelTensor[]>): string {
  for (const [name, tensors] of Object.entries(files)) {
    writeFileSync(join(folder, name), encodeHeader(tensors));
    for (const { data } of tensors) appendFileSync(join(folder, name), data);
  }
  return folder;
}

export const bytesOfSlice = ({ shape, byteLength }: ModelTensor, slice: Slice | undefined): number =>
  slice ? (byteLength / shape[slice.dim]!) * (slice.end - slice.start) : byteLength;

export function assertHasSlice(actual: Buffer, tensor: ModelTensor, slice: Slice | undefined): void {
  const { name, shape, data } = tensor;
  const { dim, start, end } = slice ?? { dim: 0, start: 0, end: shape[0]! };
  const indexBytes = bytesOf(shape.slice(dim + 1));
  const [runBytes, strideBytes] = [(end - start) * indexBytes, shape[dim]! * indexBytes];
  assert.equal(actual.length, bytesOfSlice(tensor, slice));
  for (let at = 0, from = start * indexBytes; at < actual.length; at += runBytes, from += strideBytes)
    if (data.compare(actual, at, at + runBytes, from, from + runBytes) !== 0) assert.fail(`${name} differs near ${at}`);
}
