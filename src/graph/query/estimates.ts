// How many rows patterns and paths are thought to match, from the data's statistics.
import type { Operand } from '../storage/explore.js';
import type { PredicateCounts, Statistics } from '../storage/partition.js';
import type { Path, Slot } from './plan.js';

export interface Triple {
  subject: Operand;
  predicate: Operand;
  object: Operand;
}

const NOTHING: PredicateCounts = { quads: 0, subjects: 1, objects: 1 };

const countsOfAll = ({ quadCount, subjectCount, objectCount }: Statistics): PredicateCounts =>
  quadCount > 0 ? { quads: quadCount, subjects: subjectCount, objects: objectCount } : NOTHING;

/** What matches a pattern's constants, and over how many values each end ranges. */
export function countsOf({ subject, predicate, object }: Triple, statistics: Statistics): PredicateCounts {
  const counts = predicate < 0 ? countsOfAll(statistics) : statistics.predicates.get(predicate);
  if (!counts?.quads) return NOTHING;
  const { quads, subjects, objects } = counts;
  const popular = statistics.popularObjects.get(predicate)?.get(object);
  const withObject = object < 0 ? quads : (popular ?? quads / objects);
  return {
    quads: subject < 0 ? withObject : withObject / subjects,
    subjects: subject < 0 ? (popular ?? subjects) : 1,
    objects,
  };
}

/** Links that branch only one way make a tree, which is shallow. Otherwise half of all ends are thought to be in reach. */
function closureOf({ quads, subjects, objects }: PredicateCounts): PredicateCounts {
  const [least, most] = [quads / Math.max(subjects, objects), quads / Math.min(subjects, objects)];
  const isTree = least < 1.5 && most > 1.5 * least;
  const pairs = isTree ? quads * (1 + Math.log(quads) / Math.log(most)) : (subjects * objects) / 2;
  return { quads: quads && Math.max(quads, pairs), subjects, objects };
}

/** The pairs that a path joins, and its starts and ends, without those of a path of no links. */
export function countsOfPath(path: Path, idOf: (slot: Slot) => number, statistics: Statistics): PredicateCounts {
  if (path.type === 'link' || path.type === 'except') {
    const own = path.type === 'link' ? statistics.predicates.get(idOf(path.predicate)) : countsOfAll(statistics);
    const { quads, subjects, objects } = own?.quads ? own : NOTHING;
    return path.isInverse ? { quads, subjects: objects, objects: subjects } : { quads, subjects, objects };
  }
  if (path.type === 'repeat') {
    const once = countsOfPath(path.path, idOf, statistics);
    return path.allowsMany ? closureOf(once) : once;
  }
  return path.parts
    .map((part) => countsOfPath(part, idOf, statistics))
    .reduce((one, other) =>
      path.type === 'sequence'
        ? { ...one, quads: (one.quads * other.quads) / Math.max(one.objects, other.subjects), objects: other.objects }
        : {
            quads: one.quads + other.quads,
            subjects: one.subjects + other.subjects,
            objects: one.objects + other.objects,
          },
    );
}
