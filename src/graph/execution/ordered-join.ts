// Runs a join in the order that the planner chooses. Each move extends or drops whole rows, so nothing is joined at the end.
import { FIRST_TRANSIENT } from '../model/ids.js';
import type { Table } from '../model/table.js';
import type { Triple } from '../query/estimates.js';
import type { Move } from '../query/join-order.js';
import type { OperatorOf } from '../query/plan.js';
import type { Step } from '../storage/explore.js';
import { closingStepOf } from '../storage/intersect.js';
import { Side } from '../storage/partition.js';
import type { QueryPlan } from '../types.js';
import type { Context } from './context.js';
import { bindEqual } from './equality.js';
import { canIntersect, closeCycle, exploreRun, stepOf } from './exploring.js';
import { filtered } from './filtering.js';
import { graphUseOf, withGraphs } from './graphs.js';
import { joinKept, outerColumnsOf } from './joins.js';
import { emitIfAny, isAlwaysBound, isSeed } from './rows.js';
import type { Emit, Scope } from './types.js';

class OrderedJoin {
  readonly #steps: (Step | undefined)[];

  constructor(
    private readonly context: Context,
    private readonly join: OperatorOf<'join'>,
    private readonly triples: Triple[],
    private readonly moves: Move[],
    private readonly scope: Scope,
    private readonly emit: Emit,
    private readonly profile: QueryPlan[] | undefined,
  ) {
    // Other nodes do not tell what they leave out.
    const sample = context.data.remote ? undefined : scope.sample;
    this.#steps = moves.map((move) => {
      if (move.type !== 'pattern') return undefined;
      const triple = triples[move.index]!;
      const needsOne = join.spareColumns?.includes(~(move.side === Side.out ? triple.object : triple.subject));
      return stepOf(triple, move.side, move.scans, scope, sample, needsOne);
    });
  }

  goOn(at: number, table: Table): void | Promise<void> {
    const { context, join, scope, profile } = this;
    const move = this.moves[at];
    if (!move) return this.emit(table);
    if (move.type === 'pattern') return this.#explore(at, table);
    const next: Emit = (rows) => {
      if (profile) profile[at]!.rows += rows.rowCount;
      return this.goOn(at + 1, rows);
    };
    if (move.type === 'input') return context.run(join.inputs[move.index]!, table, scope, next);
    const { formula, equalities } = join.conditions[move.index]!;
    if (move.type === 'equality') {
      const name = `equality ${move.index} ${move.equality} ${move.pattern}`;
      const way = { equality: equalities[move.equality]!, triple: this.triples[move.pattern]!, name };
      return bindEqual(context, join, way, table, scope, next);
    }
    const filter: Emit = async (rows) => emitIfAny(await filtered(context, formula, rows, scope), next);
    return formula.tests.length > 0 ? withGraphs(context, table, scope, filter) : filter(table);
  }

  #explore(start: number, table: Table): Promise<void> {
    const { context, profile } = this;
    const steps = this.#steps;
    const first = steps[start]!;
    // Both lists must be on this node.
    const closingAt = (at: number): Step | undefined =>
      context.data.remote ? undefined : closingStepOf(steps, start, at, (column) => isAlwaysBound(table, column));
    const closing = closingAt(start);
    if (closing && canIntersect(first, closing, table))
      return closeCycle(
        context,
        [first, closing],
        table,
        (rows) => this.goOn(start + 2, rows),
        profile?.slice(start, start + 2),
      );
    let end = start + 1;
    while (steps[end]?.from === first.from && !closingAt(end)) end++;
    const run = steps.slice(start, end) as Step[];
    if (first.scans && isAlwaysBound(table, ~first.from)) run[0] = { ...first, scans: false };
    return exploreRun(context, run, table, (rows) => this.goOn(end, rows), profile?.slice(start, end));
  }
}

export function joinInOrder(
  context: Context,
  join: OperatorOf<'join'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): void | Promise<void> {
  const triples = join.patterns.map(({ subject, predicate, object }) => ({
    subject: context.operandOf(subject),
    predicate: context.operandOf(predicate),
    object: context.operandOf(object),
  }));
  if (triples.some(({ subject, predicate, object }) => Math.max(subject, predicate, object) >= FIRST_TRANSIENT)) return;
  const bound = join.mentioned.filter((column) => isAlwaysBound(input, column));
  const rowCount = isSeed(input, undefined) ? 1 : context.countInflow(join, input.rowCount);
  const { moves, runsAlone } = context.planner.planJoin(join, bound, graphUseOf(scope, input), rowCount);
  // For triple patterns and plain filters, the outer row's terms do no more than a join with them would.
  const isPlain = (): boolean =>
    join.inputs.length === 0 && join.conditions.every(({ formula }) => formula.tests.length === 0);
  const isSampling = scope.sample !== undefined && scope.sample.limit < Infinity && !context.data.remote;
  if (runsAlone && !isSampling && (outerColumnsOf(join, scope).length === 0 || isPlain()))
    return joinKept(context, join, input, scope, emit);
  const profile = context.profile?.movesOf(join, moves, input.rowCount);
  return new OrderedJoin(context, join, triples, moves, scope, emit, profile).goOn(0, input);
}
