import type { Algebra } from '@traqula/algebra-transformations-1-1';
import type { Names } from './names.js';
import type { Path } from './plan.js';

export type Link = Path & { isInverse: boolean };

/** The links that a path can begin with, or undefined if it may begin with none. */
export function firstLinks(path: Path): Link[] | undefined {
  if (path.type === 'link' || path.type === 'except') return [path];
  if (path.type === 'repeat') return path.allowsNone ? undefined : firstLinks(path.path);
  const lists = (path.type === 'sequence' ? path.parts.slice(0, 1) : path.parts).map(firstLinks);
  return lists.every((list) => list !== undefined) ? lists.flat() : undefined;
}

export const canBeEmpty = (path: Path): boolean => firstLinks(path) === undefined;

/** Whether the start of a path, its end, and the middles of its sequences may be a term that is no vertex of the graph. */
type Freedom = [start: boolean, end: boolean, middles: boolean];

/** How often a path joins such a term to itself. SPARQL lets only a constant be one, and a middle is a variable. */
export function countEmptyWalks(path: Path, [start, end, middles]: Freedom): number {
  if (path.type === 'repeat') {
    if (!start && !end) return 0;
    return path.allowsNone ? 1 : Math.min(1, countEmptyWalks(path.path, [true, middles, middles]));
  }
  if (!('parts' in path)) return 0;
  if (path.type === 'alternative')
    return path.parts.reduce((total, part) => total + countEmptyWalks(part, [start, end, middles]), 0);
  const last = path.parts.length - 1;
  return path.parts
    .map((part, at) => countEmptyWalks(part, [at === 0 ? start : middles, at === last ? end : middles, middles]))
    .reduce((total, count) => total * count);
}

export function reverse(path: Path): Path {
  switch (path.type) {
    case 'link':
    case 'except':
      return { ...path, isInverse: !path.isInverse };
    case 'repeat':
      return { ...path, path: reverse(path.path) };
    default:
      return { ...path, parts: path.parts.map(reverse).reverse() };
  }
}

/** The most links that a walk along it follows one after another, leaving out repeats. */
export function lengthOf(path: Path): number {
  if (path.type === 'repeat') return lengthOf(path.path);
  if (!('parts' in path)) return 1;
  const lengths = path.parts.map(lengthOf);
  return lengths.reduce((one, other) => (path.type === 'sequence' ? one + other : Math.max(one, other)));
}

export function compilePath(symbol: Algebra.PropertyPathSymbol, names: Names): Path {
  if ('iri' in symbol) return { type: 'link', predicate: names.slotOf(symbol.iri), isInverse: false };
  if ('iris' in symbol)
    return { type: 'except', predicates: symbol.iris.map((iri) => names.slotOf(iri)), isInverse: false };
  const type: string = symbol.type;
  if ('input' in symbol) {
    return {
      type: type === 'seq' ? 'sequence' : 'alternative',
      parts: symbol.input.map((part) => compilePath(part, names)),
    };
  }
  const path = compilePath(symbol.path, names);
  if (type === 'inv') return reverse(path);
  return { type: 'repeat', path, allowsNone: type !== 'OneOrMorePath', allowsMany: type !== 'ZeroOrOnePath' };
}
