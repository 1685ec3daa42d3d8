import type { Operand } from '../storage/explore.js';
import { Side, type PredicateCounts, type Statistics } from '../storage/partition.js';

/** With more patterns than this, the search keeps only its best order. */
const MOST_FOR_SEARCH = 12;
const ORDERS_KEPT = 24;
/** Going on from another vertex costs a cache miss, or in a cluster a round of messages. */
const MOVE_COST = 0.5;

export interface Triple {
  subject: Operand;
  predicate: Operand;
  object: Operand;
}

/** One pattern in its place in an order. */
export interface Move {
  pattern: number;
  side: Side;
  scans: boolean;
  /** For each row that goes into the first. */
  estimatedRows: number;
}

interface Order {
  moves: Move[];
  from: Operand | undefined;
  cost: number;
  rows: number;
  /** For each bound variable, how many values it is thought to range over. */
  domains: Map<Operand, number>;
}

/** What matches a pattern's constants, and over how many values each end ranges. */
function countsOf({ subject, predicate, object }: Triple, statistics: Statistics): PredicateCounts {
  const { quadCount, subjectCount, objectCount } = statistics;
  const all = { quads: quadCount, subjects: subjectCount, objects: objectCount };
  const counts = predicate < 0 ? all : statistics.predicates.get(predicate);
  if (!counts?.quads) return { quads: 0, subjects: 1, objects: 1 };
  const { quads, subjects, objects } = counts;
  const popular = statistics.popularObjects.get(predicate)?.get(object);
  const withObject = object < 0 ? quads : (popular ?? quads / objects);
  return {
    quads: subject < 0 ? withObject : withObject / subjects,
    subjects: subject < 0 ? (popular ?? subjects) : 1,
    objects,
  };
}

function extend(
  order: Order,
  pattern: number,
  triple: Triple,
  counts: PredicateCounts,
  predicateCount: number,
): Order[] {
  const { subject, predicate, object } = triple;
  const isBound = (operand: Operand): boolean => operand >= 0 || order.domains.has(operand);
  const domains = new Map(order.domains);
  let rows = order.rows * counts.quads;
  for (const [operand, range] of [
    [subject, counts.subjects],
    [object, counts.objects],
    [predicate, predicateCount],
  ] as const) {
    if (operand >= 0) continue;
    const known = domains.get(operand);
    if (known !== undefined) rows /= Math.max(known, range, 1);
    domains.set(operand, Math.min(known ?? range, range));
  }
  const scans = !isBound(subject) && !isBound(object);
  let sides: Side[] = scans ? [Side.out, Side.in] : [isBound(subject) ? Side.out : Side.in];
  if (!scans && object === order.from) sides = [Side.in];
  return sides.map((side) => {
    const from = side === Side.out ? subject : object;
    const lookups = order.rows * (scans ? (side === Side.out ? counts.subjects : counts.objects) : 1);
    const cost = order.cost + lookups * (from === order.from ? 1 : 1 + MOVE_COST) + rows;
    return { moves: [...order.moves, { pattern, side, scans, estimatedRows: rows }], from, cost, rows, domains };
  });
}

/** The order of exploring that looks cheapest, given the variables that are bound. It is a beam search over sets of patterns. */
export function orderOf(triples: readonly Triple[], bound: readonly Operand[], statistics: Statistics): Move[] {
  const counts = triples.map((triple) => countsOf(triple, statistics));
  const isSearch = triples.length <= MOST_FOR_SEARCH;
  let orders: Order[] = [
    { moves: [], from: undefined, cost: 0, rows: 1, domains: new Map(bound.map((operand) => [operand, 1])) },
  ];
  for (let length = 0; length < triples.length; length++) {
    const bestBySet = new Map<number, Order>();
    for (const order of orders) {
      const used = new Set(order.moves.map(({ pattern }) => pattern));
      const set = isSearch ? order.moves.reduce((bits, { pattern }) => bits | (1 << pattern), 0) : 0;
      for (const pattern of candidatesOf(triples, used, order, isSearch)) {
        const key = isSearch ? set | (1 << pattern) : 0;
        for (const next of extend(order, pattern, triples[pattern]!, counts[pattern]!, statistics.predicates.size)) {
          if (!bestBySet.has(key) || next.cost < bestBySet.get(key)!.cost) bestBySet.set(key, next);
        }
      }
    }
    orders = [...bestBySet.values()]
      .sort((one, other) => one.cost + one.rows - other.cost - other.rows)
      .slice(0, ORDERS_KEPT);
  }
  return orders[0]!.moves;
}

/** Without a search, a few that are connected to what is bound, so that planning stays quick. */
function candidatesOf(triples: readonly Triple[], used: Set<number>, { domains }: Order, isSearch: boolean): number[] {
  const left = [...triples.keys()].filter((pattern) => !used.has(pattern));
  if (isSearch || used.size === 0) return left;
  const connected = left.filter(
    (pattern) => domains.has(triples[pattern]!.subject) || domains.has(triples[pattern]!.object),
  );
  return (connected.length > 0 ? connected : left).slice(0, MOST_FOR_SEARCH);
}
