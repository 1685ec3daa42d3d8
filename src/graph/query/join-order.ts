// The search for the order in which a join takes its patterns, its other parts and its filters.
import type { Operand } from '../storage/explore.js';
import { Side, type PredicateCounts, type Statistics } from '../storage/partition.js';
import { countsOf, type Triple } from './estimates.js';
import type { Formula, Operator, OperatorOf, Slot } from './plan.js';

/** With more items than this, the search keeps only its best order. */
const MOST_FOR_SEARCH = 12;
const ORDERS_KEPT = 24;
/** Going on from another vertex costs a cache miss, or in a cluster a round of messages. */
const MOVE_COST = 0.5;
/** The cost of finding two lists and skipping through them, in rows looked at. */
const INTERSECTION_COST = 8;
const [FILTER_COST, KEY_COST] = [2, 12];

/** Patterns match in one graph or in a merge, in a named graph that each row has, or in any named graph. */
export type GraphUse = 'default' | 'known' | 'unknown';

/** One item in its place in an order. Its estimate is for each row that goes into the first. */
export type Move = { index: number; estimatedRows: number } & (
  | { type: 'pattern'; side: Side; scans: boolean }
  | { type: 'input' | 'condition' }
  /** It binds a variable of the pattern that follows to the terms that could pass the condition. */
  | { type: 'equality'; equality: number; pattern: number }
);

/** What is thought of the rows after some moves. */
export interface Flow {
  moves: Move[];
  from: Operand | undefined;
  graph: GraphUse;
  rows: number;
  cost: number;
  /** It does not grow with the rows that come in. */
  fixedCost: number;
  /** For each bound variable, how many values it is thought to range over. */
  domains: Map<Operand, number>;
  /** Those among them that an error may have left unbound. */
  unsure: Operand[];
}

export interface Setting {
  readonly statistics: Statistics;
  readonly canIntersect: boolean;
  operandOf(slot: Slot): Operand;
  after(flow: Flow, operator: Operator): Flow;
  /** For one row. */
  costOf(formula: Formula, flow: Flow): number;
}

export function firstFlow(bound: readonly number[], graph: GraphUse, rows: number): Flow {
  const domains = new Map(bound.map((column) => [~column, 1]));
  return { moves: [], from: undefined, graph, rows, cost: 0, fixedCost: 0, domains, unsure: [] };
}

/** Items are numbered through the patterns, the inputs and the conditions. */
interface Order extends Flow {
  isDone: Uint8Array;
}

const isSure = ({ domains, unsure }: Flow, operand: Operand): boolean =>
  domains.has(operand) && !unsure.includes(operand);
const rankOf = ({ cost, fixedCost }: Flow): number => cost + fixedCost;

class Search {
  readonly #triples: Triple[];
  readonly #counts: PredicateCounts[];
  readonly #firstCondition: number;
  /** The items that have a place of their own in the search. Any other condition applies as soon as it can. */
  readonly #items: number[];
  /** By column, the items that may bind it. */
  readonly #binders = new Map<number, number[]>();

  constructor(
    private readonly join: OperatorOf<'join'>,
    private readonly setting: Setting,
    private readonly firstRows: number,
  ) {
    const { patterns, inputs, conditions } = join;
    this.#triples = patterns.map(({ subject, predicate, object }) => {
      return {
        subject: setting.operandOf(subject),
        predicate: setting.operandOf(predicate),
        object: setting.operandOf(object),
      };
    });
    this.#counts = this.#triples.map((triple) => countsOf(triple, setting.statistics));
    this.#firstCondition = patterns.length + inputs.length;
    this.#items = Array.from({ length: this.#firstCondition }, (_, item) => item);
    for (const item of conditions.length > 0 ? this.#items : [])
      for (const operand of this.#operandsOf(item))
        this.#binders.set(~operand, [...(this.#binders.get(~operand) ?? []), item]);
    conditions.forEach(({ isCostly }, index) => isCostly && this.#items.push(this.#firstCondition + index));
  }

  /** A beam search over sets of items. */
  run(flow: Flow): Flow {
    const items = this.#items;
    const isSearch = items.length <= MOST_FOR_SEARCH;
    // By the number of items, and then by their set.
    const best = Array.from({ length: items.length + 1 }, () => new Map<number, Order>());
    const consider = (level: number, next: Order): void => {
      const order = this.#applyConditions(next);
      const set = isSearch ? items.reduce((bits, item, at) => bits | (order.isDone[item]! << at), 0) : 0;
      const [rivals, handicap] = [best[level]!, isSearch ? 0 : 1];
      const rival = rivals.get(set);
      if (!rival || rankOf(order) + handicap * order.rows < rankOf(rival) + handicap * rival.rows)
        rivals.set(set, order);
    };
    consider(0, { ...flow, isDone: new Uint8Array(this.#firstCondition + this.join.conditions.length) });
    for (let level = 0; level < items.length; level++) {
      const orders = [...best[level]!.values()].sort(
        (one, other) => rankOf(one) + one.rows - rankOf(other) - other.rows,
      );
      for (const order of orders.slice(0, ORDERS_KEPT)) {
        for (const next of this.#candidatesOf(order, isSearch).flatMap((item) => this.#take(order, item))) {
          consider(level + 1, next);
          if (isSearch && this.setting.canIntersect)
            for (const closed of this.#closeCycles(order, next)) consider(level + 2, closed);
        }
      }
      best[level]!.clear();
    }
    const [order] = best.at(-1)!.values();
    return { ...order!, moves: this.#withChecksFirst(order!.moves, flow) };
  }

  #operandsOf(item: number): Operand[] {
    const triple = this.#triples[item];
    if (triple) return [triple.subject, triple.predicate, triple.object].filter((operand) => operand < 0);
    return this.join.inputs[item - this.#triples.length]!.possible.map((column) => ~column);
  }

  /** Without a search, a few that are connected to what is bound, so that planning stays quick. */
  #candidatesOf(order: Order, isSearch: boolean): number[] {
    const isReady = (item: number): boolean =>
      item < this.#firstCondition || this.#mayApply(order, item - this.#firstCondition);
    const left = this.#items.filter((item) => !order.isDone[item] && isReady(item));
    if (isSearch || order.domains.size === 0) return left;
    const isConnected = (item: number): boolean =>
      item >= this.#firstCondition ||
      this.#operandsOf(item).some((operand) => order.domains.has(operand)) ||
      this.#equalitiesFor(order, item).length > 0;
    const connected = left.filter(isConnected);
    return (connected.length > 0 ? connected : left).slice(0, MOST_FOR_SEARCH);
  }

  /** Whether nothing that comes later can change these columns. */
  #areFinal(order: Order, columns: readonly number[]): boolean {
    return columns.every(
      (column) => isSure(order, ~column) || (this.#binders.get(column) ?? []).every((item) => order.isDone[item]),
    );
  }

  #mayApply(order: Order, index: number): boolean {
    const { mentioned, tests, isVolatile } = this.join.conditions[index]!.formula;
    const comesLast = isVolatile || (tests.length > 0 && order.graph === 'unknown');
    return comesLast ? !order.isDone.subarray(0, this.#firstCondition).includes(0) : this.#areFinal(order, mentioned);
  }

  #applyConditions(order: Order): Order {
    return this.join.conditions.reduce((current, { isCostly }, index) => {
      const isDue = !isCostly && !current.isDone[this.#firstCondition + index] && this.#mayApply(current, index);
      return isDue ? this.#applyCondition(current, index, FILTER_COST) : current;
    }, order);
  }

  #applyCondition(order: Order, index: number, rowCost: number): Order {
    const { selectivity, equalities } = this.join.conditions[index]!;
    const ranges = equalities.map(({ column }) => order.domains.get(~column) ?? 1);
    const isMet = order.moves.some((move) => move.type === 'equality' && move.index === index);
    const rows = order.rows * (isMet ? 1 : Math.min(selectivity, 1 / Math.max(1, ...ranges)));
    const flow = { ...order, rows, cost: order.cost + rowCost * order.rows };
    return this.#with(order, flow, this.#firstCondition + index, { type: 'condition', index, estimatedRows: 0 });
  }

  #with(order: Order, flow: Flow, item: number | undefined, move: Move): Order {
    const isDone = order.isDone.slice();
    if (item !== undefined) isDone[item] = 1;
    const { from, graph, rows, cost, fixedCost, domains, unsure } = flow;
    move.estimatedRows = rows / this.firstRows;
    return { moves: [...order.moves, move], from, graph, rows, cost, fixedCost, domains, unsure, isDone };
  }

  #take(order: Order, item: number): Order[] {
    if (item < this.#triples.length)
      return [order, ...this.#equalitiesFor(order, item)].flatMap((before) => this.#follow(before, item));
    if (item >= this.#firstCondition) {
      const index = item - this.#firstCondition;
      return [this.#applyCondition(order, index, this.setting.costOf(this.join.conditions[index]!.formula, order))];
    }
    const index = item - this.#triples.length;
    const input = this.join.inputs[index]!;
    const flow = this.setting.after(order, input);
    const graph = order.graph === 'unknown' && input.type !== 'values' ? 'known' : order.graph;
    return [this.#with(order, { ...flow, graph }, item, { type: 'input', index, estimatedRows: 0 })];
  }

  /** The ways in which a filter's equality can bind a variable of the pattern. */
  #equalitiesFor(order: Order, pattern: number): Order[] {
    const [triple, counts] = [this.#triples[pattern], this.#counts[pattern]!];
    if (!triple) return [];
    return this.join.conditions.flatMap(({ equalities }, index) =>
      equalities.flatMap(({ column, key, probe }, equality) => {
        const range =
          ~column === triple.subject ? counts.subjects : ~column === triple.object ? counts.objects : undefined;
        if (range === undefined || order.domains.has(~column) || !this.#areFinal(order, probe.columns)) return [];
        const needsIndex = key.expression.kind !== 'variable' || probe.expression.kind !== 'variable';
        const flow: Flow = {
          ...order,
          cost: order.cost + KEY_COST * order.rows,
          fixedCost: order.fixedCost + (needsIndex ? counts.quads + KEY_COST * range : 0),
          domains: new Map(order.domains).set(~column, range),
        };
        return this.#with(order, flow, undefined, { type: 'equality', index, equality, pattern, estimatedRows: 0 });
      }),
    );
  }

  #follow(order: Order, index: number): Order[] {
    const [{ subject, predicate, object }, counts] = [this.#triples[index]!, this.#counts[index]!];
    const { statistics } = this.setting;
    const isBound = (operand: Operand): boolean => operand >= 0 || order.domains.has(operand);
    const scans = !isBound(subject) && !isBound(object);
    // The index of graphs leads to subjects.
    const share = order.graph === 'known' && scans ? 1 / Math.max(1, statistics.graphs.length) : 1;
    const domains = new Map(order.domains);
    let matches = order.rows * counts.quads * share;
    for (const [operand, range] of [
      [subject, counts.subjects],
      [object, counts.objects],
      [predicate, statistics.predicates.size],
    ] as const) {
      if (operand >= 0) continue;
      const known = domains.get(operand);
      if (known !== undefined) matches /= Math.max(known, range, 1);
      domains.set(operand, Math.min(known ?? range, range));
    }
    let sides: Side[] = scans ? [Side.out, Side.in] : [isBound(subject) ? Side.out : Side.in];
    if (!scans && object === order.from) sides = [Side.in];
    const unsure = order.unsure.filter((operand) => operand !== subject && operand !== predicate && operand !== object);
    const graph = order.graph === 'unknown' ? 'known' : order.graph;
    return sides.map((side) => {
      const from = side === Side.out ? subject : object;
      const scanned =
        side === Side.out ? Math.min(counts.subjects, Math.max(1, statistics.subjectCount * share)) : counts.objects;
      const lookups = order.rows * (scans ? scanned : 1);
      const needsOne = predicate >= 0 && this.join.spareColumns?.includes(~(side === Side.out ? object : subject));
      const rows = needsOne ? Math.min(matches, lookups) : matches;
      const cost = order.cost + lookups * (from === order.from ? 1 : 1 + MOVE_COST) + rows;
      const move: Move = { type: 'pattern', index, side, scans: from < 0 && !isSure(order, from), estimatedRows: 0 };
      return this.#with(order, { ...order, from, graph, rows, cost, domains, unsure }, index, move);
    });
  }

  #endsOf(move: Move | undefined): { from: Operand; to: Operand } | undefined {
    if (move?.type !== 'pattern' || move.scans) return undefined;
    const { subject, predicate, object } = this.#triples[move.index]!;
    return predicate < 0
      ? undefined
      : move.side === Side.out
        ? { from: subject, to: object }
        : { from: object, to: subject };
  }

  /** The orders in which `next` and one more step run as an intersection of lists, with no rows between them. */
  #closeCycles(before: Order, next: Order): Order[] {
    const reached = this.#endsOf(next.moves.at(-1))?.to;
    if (reached === undefined || reached >= 0 || before.domains.has(reached) || next.rows <= before.rows) return [];
    const checks = [...this.#triples.keys()].filter((index) => {
      const { subject, object } = this.#triples[index]!;
      return !next.isDone[index] && next.domains.has(subject) && next.domains.has(object);
    });
    return checks
      .flatMap((index) => this.#follow(next, index))
      .filter((closed) => {
        const ends = this.#endsOf(closed.moves.at(-1));
        return ends?.from === reached && before.domains.has(ends.to);
      })
      .map((closed) => ({
        ...closed,
        cost: Math.min(closed.cost, before.cost + INTERSECTION_COST * before.rows + closed.rows),
      }));
  }

  /** A pattern that binds nothing costs less than a filter, and may run as one intersection with the step before. */
  #withChecksFirst(moves: Move[], first: Flow): Move[] {
    const bound = new Set(first.domains.keys());
    const ordered: Move[] = [];
    for (const move of moves) {
      const operands = move.type === 'pattern' ? this.#operandsOf(move.index) : [];
      const isCheck = move.type === 'pattern' && !move.scans && operands.every((operand) => bound.has(operand));
      ordered.splice(isCheck ? ordered.findLastIndex(({ type }) => type !== 'condition') + 1 : ordered.length, 0, move);
      for (const operand of operands) bound.add(operand);
    }
    return ordered;
  }
}

export const bestOrder = (join: OperatorOf<'join'>, flow: Flow, setting: Setting): Flow =>
  new Search(join, setting, flow.rows).run(flow);
