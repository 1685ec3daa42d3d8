import type * as RDF from '@rdfjs/types';
import { OperatorBuilder } from './builder.js';
import { Names } from './names.js';
import type { Operator, Plan } from './plan.js';

export const QUAD_PARTS = ['subject', 'predicate', 'object', 'graph'] as const;

/** The plan of an RDF/JS `match`, with a variable for each part of a quad. One that is given stays unbound. */
export function matchPlan(terms: readonly (RDF.Term | undefined)[]): Plan {
  const names = new Names();
  const columns = QUAD_PARTS.map((value) => names.columnOf({ value }));
  const slotAt = (at: number): number => (terms[at] ? names.slotOf(terms[at]) : ~columns[at]!);
  const builder = new OperatorBuilder(names);
  const pattern = (): Operator =>
    builder.patterns([{ subject: slotAt(0), predicate: slotAt(1), object: slotAt(2), text: '' }]);
  const named = (): Operator => builder.graph(slotAt(3), '', pattern);
  const graph = terms[3];
  const inputs = !graph ? [pattern(), named()] : [graph.termType === 'DefaultGraph' ? pattern() : named()];
  const form = { type: 'select' as const, variables: [...QUAD_PARTS], columns };
  const { width, constants } = names;
  return {
    form,
    root: builder.union(inputs),
    width,
    constants,
    dataset: undefined,
    baseIri: undefined,
    hasRegex: false,
    byteLength: 0,
  };
}
