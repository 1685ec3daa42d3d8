/** An expression of a query, as plain data. EXISTS and aggregates have been replaced by variables. */
export type Expression =
  | { kind: 'variable'; column: number }
  | { kind: 'term'; key: string }
  /** `name` is Traqula's operator in lower case, or `<iri>` for a cast or another named function. */
  | { kind: 'call'; name: string; args: Expression[] };

export type AggregateName = 'avg' | 'count' | 'group_concat' | 'max' | 'min' | 'sample' | 'sum';
