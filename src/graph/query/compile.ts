import { Algebra } from '@traqula/algebra-transformations-1-1';
import { OperatorCompiler } from './operators.js';
import type { Dataset, Form, Plan } from './plan.js';

const { Types } = Algebra;

type Outer = Algebra.Ask | Algebra.Construct | Algebra.Describe | Algebra.Project;

function formOf(operation: Outer, { names }: OperatorCompiler): Form {
  if (operation.type === Types.ASK) return { type: 'ask' };
  if (operation.type === Types.DESCRIBE)
    return { type: 'describe', slots: operation.terms.map((term) => names.slotOf(term)) };
  if (operation.type === Types.PROJECT) {
    const variables = [...new Set(operation.variables.map(({ value }) => value))];
    return { type: 'select', variables, columns: variables.map((value) => names.columnOf({ value })) };
  }
  const blanks = new Map<string, number>();
  const template = operation.template.map(({ subject, predicate, object }) =>
    [subject, predicate, object].map((term) => {
      if (term.termType !== 'BlankNode') return names.slotOf(term);
      if (!blanks.has(term.value)) blanks.set(term.value, blanks.size);
      return { blank: blanks.get(term.value)! };
    }),
  );
  return { type: 'construct', template };
}

/** `given` takes the place of the query's own dataset, but `union` gives way to it. */
export function compile(
  algebra: Algebra.Operation,
  writtenVariables: ReadonlySet<string>,
  baseIri: string | undefined,
  given: Dataset | 'union' | undefined,
): Omit<Plan, 'byteLength'> {
  const compiler = new OperatorCompiler(writtenVariables);
  const { names } = compiler;
  const from = algebra.type === Types.FROM ? algebra : undefined;
  const body = from?.input ?? algebra;
  let outer = body;
  while (outer.type === Types.SLICE || outer.type === Types.DISTINCT || outer.type === Types.REDUCED)
    outer = outer.input;
  const form = formOf(outer as Outer, compiler);
  let root = compiler.compile(form.type === 'select' ? body : (outer as Outer).input);
  // Traqula puts LIMIT around the other forms, though it counts their solutions.
  if (form.type !== 'select' && body.type === Types.SLICE) root = compiler.slice(root, body.start, body.length);
  if (form.type === 'ask') root = compiler.slice(root, 0, 1);
  const iris =
    (given === 'union' ? undefined : given) ??
    (from && {
      defaultGraphs: from.default.map(({ value }) => value),
      namedGraphs: from.named.map(({ value }) => value),
    });
  const slotsOf = (list: readonly string[]): number[] => list.map((iri) => names.constantOf(`<${iri}>`));
  const listed = iris && {
    defaultGraphs: slotsOf(iris.defaultGraphs),
    namedGraphs: iris.namedGraphs && slotsOf(iris.namedGraphs),
  };
  const dataset = listed ?? (given === 'union' ? given : undefined);
  const { width, constants } = names;
  return {
    form,
    root,
    width: Math.max(1, width),
    constants,
    dataset,
    baseIri,
    hasRegex: compiler.hasRegex,
  };
}
