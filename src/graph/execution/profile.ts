import type { MemoryCounter } from '../memory.js';
import type { Move } from '../query/join-order.js';
import type { Formula, Operator, OperatorOf } from '../query/plan.js';
import { Side } from '../storage/partition.js';
import type { QueryPlan } from '../types.js';

const STEP_BYTES = 256;

const testsOf = (formula: Formula | undefined): Operator[] => formula?.tests.map(({ pattern }) => pattern) ?? [];

function childrenOf(operator: Operator): Operator[] {
  const parts =
    'bindings' in operator
      ? operator.bindings
      : 'keys' in operator
        ? operator.keys
        : 'aggregations' in operator
          ? operator.aggregations
          : [];
  return [
    ...('inputs' in operator ? operator.inputs : 'input' in operator ? [operator.input] : []),
    ...('right' in operator ? [operator.right] : []),
    ...parts.flatMap(({ formula }) => testsOf(formula)),
  ];
}

function describe(join: OperatorOf<'join'>, move: Move): Pick<QueryPlan, 'operator' | 'detail'> {
  if (move.type === 'input') return { operator: 'input', detail: '' };
  if (move.type !== 'pattern')
    return {
      operator: move.type === 'condition' ? 'filter' : 'bind by equality',
      detail: join.conditions[move.index]!.text,
    };
  const operator = `${move.scans ? 'scan' : 'from'} ${move.side === Side.out ? 'subject' : 'object'}`;
  return { operator, detail: join.patterns[move.index]!.text };
}

/** The rows that each part of a query has given. */
export class Profile {
  readonly #rows = new Map<number, number>();
  /** By join, and then by order: rows with other variables bound are explored in another. */
  readonly #orders = new Map<number, Map<string, { moves: Move[]; steps: QueryPlan[] }>>();

  constructor(readonly memory: MemoryCounter) {}

  count(operator: Operator, rowCount: number): void {
    this.#rows.set(operator.id, (this.#rows.get(operator.id) ?? 0) + rowCount);
  }

  /** The caller adds their real rows. */
  movesOf(join: OperatorOf<'join'>, moves: Move[], inputRows: number): QueryPlan[] {
    if (!this.#orders.has(join.id)) this.#orders.set(join.id, new Map());
    const orders = this.#orders.get(join.id)!;
    const key = JSON.stringify(moves.map((move) => ({ ...move, estimatedRows: 0 })));
    if (!orders.has(key)) {
      this.memory.holdHeap(STEP_BYTES * moves.length);
      const steps = moves.map((move) => ({
        ...describe(join, move),
        estimatedRows: 0,
        rows: 0,
        ways: [],
        children: [],
      }));
      orders.set(key, { moves, steps });
    }
    const { steps } = orders.get(key)!;
    steps.forEach((step, at) => (step.estimatedRows! += moves[at]!.estimatedRows * inputRows));
    return steps;
  }

  /** A part that stands in several orders of a join is shown in full only in the first. */
  explain(operator: Operator): QueryPlan {
    const shown = new Set<Operator>();
    const explainOnce = (part: Operator): QueryPlan[] =>
      shown.has(part) ? [] : [this.explain(shown.add(part) && part)];
    const explainMove = (join: OperatorOf<'join'>, move: Move, step: QueryPlan): QueryPlan => {
      if (move.type === 'condition')
        return { ...step, children: testsOf(join.conditions[move.index]!.formula).flatMap(explainOnce) };
      if (move.type !== 'input') return step;
      const input = join.inputs[move.index]!;
      return { ...step, operator: input.type, detail: input.detail, children: explainOnce(input)[0]?.children ?? [] };
    };
    const orders = [...(this.#orders.get(operator.id)?.values() ?? [])];
    const steps = orders.flatMap((order) =>
      order.steps.map((step, at) => explainMove(operator as OperatorOf<'join'>, order.moves[at]!, step)),
    );
    const children = [...steps, ...childrenOf(operator).flatMap(explainOnce)];
    const rows = this.#rows.get(operator.id) ?? 0;
    return { operator: operator.type, detail: operator.detail, estimatedRows: undefined, rows, ways: [], children };
  }
}
