import type { Algebra } from '@traqula/algebra-transformations-1-1';
import type { Names } from './names.js';
import type { Path } from './plan.js';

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
