// How the command line names tensors, and slices of them.
import { InvalidArgumentError, Option } from 'commander';
import picomatch from 'picomatch';
import type { PartNumber, Slice } from '../../store/index.js';
import { wrongCall } from '../failure.js';

/** A star matches any text, and a backslash takes the meaning from the next character. */
const PATTERN_OPTIONS = { bash: true, dot: true, nonegate: true, noext: true };

/** One `--slice`. With neither `share` nor `range`, the share is that of `--part`. */
export interface SliceRule {
  readonly text: string;
  readonly pattern: string;
  readonly dim: number;
  readonly share?: PartNumber;
  readonly range?: { start: number; end: number; size?: number };
}

export interface SliceFlags {
  readonly part?: PartNumber;
  readonly slice?: SliceRule[];
}

function partValue(text: string): PartNumber {
  const [, index, count] = (/^(\d{1,15})\/(\d{1,15})$/.exec(text) ?? []).map(Number);
  if (index !== undefined && index < count!) return { index, count: count! };
  throw new InvalidArgumentError('Give I/N, where I counts from 0 and is below N, such as 0/8.');
}

export const partOption = (description: string): Option => new Option('--part <i/n>', description).argParser(partValue);

export function sliceOption(description: string, rangeForm: 'START:END' | 'START:END/SIZE'): Option {
  const form = /^(.+)=(\d{1,15})(?::(\d+\/\d+)|:(\d{1,15}):(\d{1,15})(?:\/(\d{1,15}))?)?$/s;
  return new Option('--slice <pattern=dim>', description).argParser((text, earlier: SliceRule[] = []): SliceRule[] => {
    const [, pattern, dim, share, start, end, size] = form.exec(text) ?? [];
    if (pattern === undefined || (start !== undefined && (size !== undefined) !== rangeForm.endsWith('SIZE')))
      throw new InvalidArgumentError(`Give PATTERN=DIM, PATTERN=DIM:I/N or PATTERN=DIM:${rangeForm}.`);
    const range =
      start === undefined
        ? undefined
        : { start: Number(start), end: Number(end), size: size === undefined ? undefined : Number(size) };
    if (range && (range.start > range.end || range.end > (range.size ?? Infinity)))
      throw new InvalidArgumentError(`The numbers of ${rangeForm} must not fall.`);
    return [
      ...earlier,
      { text, pattern, dim: Number(dim), share: share === undefined ? undefined : partValue(share), range },
    ];
  });
}

/** So that a wrong call fails before anything is waited for. */
export function checkSliceFlags({ slice = [], part }: SliceFlags): void {
  const open = slice.find(({ share, range }) => !share && !range);
  if (open && !part) throw wrongCall(`--slice ${open.text} does not say which slice`, 'Add --part I/N.');
}

/** The names that any of the patterns matches. Each must match, since a misspelt one would give wrong weights. */
export function matchTensors(names: readonly string[], patterns: readonly string[], owner: string): Set<string> {
  const match = (pattern: string): string[] => {
    if (names.includes(pattern)) return [pattern];
    const matches = pattern === '' ? () => false : picomatch(pattern, PATTERN_OPTIONS);
    const found = names.filter((name) => matches(name));
    if (found.length > 0) return found;
    const some = names.slice(0, 5).map((name) => `"${name}"`);
    const hint = `It has ${names.length}: ${some.join(', ')}${names.length > some.length ? ' and more' : ''}.`;
    throw wrongCall(`no tensor of "${owner}" matches "${pattern}"`, names.length > 0 ? hint : 'It has no tensors.');
  };
  return new Set(patterns.flatMap(match));
}

/** For each tensor that has one, the first rule that matches it. */
export function rulesFor(
  names: readonly string[],
  { slice = [], part }: SliceFlags,
  owner: string,
): Map<string, SliceRule> {
  const rules = new Map<string, SliceRule>();
  for (const rule of slice) {
    for (const name of matchTensors(names, [rule.pattern], owner))
      if (!rules.has(name)) rules.set(name, { ...rule, share: rule.share ?? part });
  }
  return rules;
}

function extentFor(name: string, shape: readonly number[], { text, dim }: SliceRule): number {
  if (dim < shape.length) return shape[dim]!;
  throw wrongCall(
    `--slice ${text} matches "${name}", whose shape [${shape.join(', ')}] has no dimension ${dim}`,
    'Dimensions count from 0.',
  );
}

/** The slice that a rule takes of a whole tensor. */
export function sliceOf(name: string, shape: readonly number[], rule: SliceRule): Slice {
  const { text, dim, range, share } = rule;
  const extent = extentFor(name, shape, rule);
  const what = `--slice ${text} does not fit "${name}", which has ${extent} in dimension ${dim}`;
  if (range && range.end > extent) throw wrongCall(what);
  if (range) return { dim, start: range.start, end: range.end };
  const { index, count } = share!;
  // Frameworks differ in who gets the remainder.
  if (extent % count !== 0)
    throw wrongCall(`${what}: that is not ${count} equal slices`, `Give its range, as ${name}=${dim}:START:END.`);
  return { dim, start: (index * extent) / count, end: ((index + 1) * extent) / count };
}

/** The whole tensor of which a rank has this piece, and where the piece lies in it. */
export function wholeOf(name: string, piece: readonly number[], rule: SliceRule): { shape: number[]; slice: Slice } {
  const { text, dim, range, share } = rule;
  const extent = extentFor(name, piece, rule);
  const { start, end, size } = range ?? {
    start: share!.index * extent,
    end: (share!.index + 1) * extent,
    size: share!.count * extent,
  };
  if (end - start !== extent)
    throw wrongCall(`--slice ${text} does not fit "${name}", which has ${extent} in dimension ${dim}`);
  return { shape: piece.with(dim, size!), slice: { dim, start, end } };
}
