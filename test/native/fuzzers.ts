import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { dataReply, dataRequest } from '../transfer/faults/input/wire.js';
import { pattern } from '../support/bytes.js';

const write = dataRequest('FL1W', 1, [
  [0, 100],
  [4000, 96],
]);
const manyRanges = Array.from({ length: 1024 }, (_, index) => [4 * index, 3] as const);
const [done, gone, goneMidway] = [dataReply('FL1+'), dataReply('FL1-'), dataReply('FL1/')];
const read = [done, pattern(100, 1), done];

/** The first two bytes of each are explained at the top of its target in `fuzz/`. */
const seeds = {
  requests: [
    [Buffer.of(255, 0), write, pattern(196, 1), dataRequest('FL1R', 2, [[1, 4095]])],
    [Buffer.of(12, 1), write, pattern(196, 2), write, pattern(196, 3)],
    [
      Buffer.of(255, 1),
      dataRequest(
        'FL1R',
        1,
        Array.from({ length: 100 }, () => [0, 4096]),
      ),
    ],
    [Buffer.of(40, 0), dataRequest('FL1W', 1, manyRanges), pattern(3072, 4)],
    [Buffer.of(3, 0), dataRequest('FL1W', 9, [[0, 70]]), pattern(70, 5), dataRequest('FL1R', 9, [[0, 1]])],
    [Buffer.of(0, 0), dataRequest('FL1W', 2, [[0, 1]]), pattern(1, 6)],
  ],
  replies: [
    [Buffer.of(255, 0b0000), ...read, ...read, ...read, ...read],
    [Buffer.of(5, 0b1111), done, gone, goneMidway, done, done],
    [Buffer.of(0, 0b0010), ...read, done, gone, done, pattern(100, 2), goneMidway],
  ],
};

export type Parser = keyof typeof seeds;
export const parsers = Object.keys(seeds) as Parser[];

/** Puts the seed corpus into `folder`, and gives libFuzzer's arguments. An input that fails is kept in `build`. */
export function prepareCorpus(parser: Parser, folder: string): string[] {
  mkdirSync(folder, { recursive: true });
  seeds[parser].forEach((parts, index) => writeFileSync(join(folder, `seed-${index}`), Buffer.concat(parts)));
  return [folder, '-max_len=24000', '-timeout=60', `-artifact_prefix=build/instrumented/${parser}-`];
}
