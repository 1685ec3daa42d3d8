import { protocolError } from '../../core/index.js';
import type { PredicateCounts, Statistics } from './partition.js';

/** The three counts; then the predicates, the popular objects and the graphs, each after their number. */
export function encodeStatistics(statistics: Statistics): Float64Array {
  const { quadCount, subjectCount, objectCount, predicates, popularObjects, graphs } = statistics;
  const popular = [...popularObjects].flatMap(([predicate, objects]) =>
    [...objects].map(([object, count]) => [predicate, object, count]),
  );
  const numbers = [
    [quadCount, subjectCount, objectCount, predicates.size],
    [...predicates].flatMap(([predicate, { quads, subjects, objects }]) => [predicate, quads, subjects, objects]),
    [popular.length],
    popular.flat(),
    [graphs.length],
    [...graphs],
  ].flat();
  const encoded = new Float64Array(new SharedArrayBuffer(8 * numbers.length));
  encoded.set(numbers);
  return encoded;
}

export function sumStatistics(parts: readonly Float64Array[]): Statistics {
  const totals = { quadCount: 0, subjectCount: 0, objectCount: 0 };
  const predicates = new Map<number, PredicateCounts>();
  const popularObjects = new Map<number, Map<number, number>>();
  const graphs = new Set<number>();
  for (const part of parts) {
    let at = 0;
    const next = (): number => {
      const value = part[at++] ?? -1;
      if (!Number.isSafeInteger(value) || value < 0) throw protocolError('malformed statistics');
      return value;
    };
    totals.quadCount += next();
    totals.subjectCount += next();
    totals.objectCount += next();
    for (let left = next(); left > 0; left--) {
      const predicate = next();
      const { quads, subjects, objects } = predicates.get(predicate) ?? { quads: 0, subjects: 0, objects: 0 };
      predicates.set(predicate, { quads: quads + next(), subjects: subjects + next(), objects: objects + next() });
    }
    for (let left = next(); left > 0; left--) {
      const predicate = next();
      popularObjects.set(predicate, (popularObjects.get(predicate) ?? new Map<number, number>()).set(next(), next()));
    }
    for (let left = next(); left > 0; left--) graphs.add(next());
  }
  return { ...totals, predicates, popularObjects, graphs: Uint32Array.from(graphs).sort() };
}
