import type { Expression } from '../model/expression.js';
import { UNBOUND } from '../model/ids.js';
import { isEqual } from './compare.js';
import type { Environment } from './environment.js';
import { binaryFunctions, not, unaryFunctions, variadicFunctions } from './functions.js';
import { booleanOf, FALSE, literalOf, STRING, TRUE, truthOf, type Value, valueOfKey, XSD_DATE_TIME } from './value.js';

/** Column `c` of the row is `ids[offset + c]`. An error, or an unbound variable, gives `undefined`. */
export type Evaluate = (ids: Uint32Array, offset: number) => Value | undefined;

/** A function that decides for itself which arguments to evaluate, and what their errors mean. */
type Form = (args: Evaluate[], environment: Environment) => Evaluate;

const fail: Evaluate = () => undefined;

function connective(decisive: boolean): Form {
  return (args) => (ids, offset) => {
    let result: boolean | undefined = !decisive;
    for (const arg of args) {
      const truth = truthOf(arg(ids, offset));
      if (truth === decisive) return booleanOf(decisive);
      if (truth === undefined) result = undefined;
    }
    return booleanOf(result);
  };
}

function membership(isNegated: boolean): Form {
  return ([sought = fail, ...members]) =>
    (ids, offset) => {
      const value = sought(ids, offset);
      let isFound: boolean | undefined = false;
      for (const member of members) {
        const candidate = member(ids, offset);
        const isMatch = value && candidate && isEqual(value, candidate);
        if (isMatch) return booleanOf(!isNegated);
        if (isMatch === undefined) isFound = undefined;
      }
      return booleanOf(isNegated ? not(isFound) : isFound);
    };
}

/** A solution is known by its array and its offset, which all the expressions of one SELECT are given. */
const blankNodesOfTables = new WeakMap<Uint32Array, Map<string, Value>>();

function blankNode([label]: Evaluate[], environment: Environment): Evaluate {
  if (!label) return () => valueOfKey(environment.newBlankKey());
  return (ids, offset) => {
    const value = label(ids, offset);
    if (value?.kind !== STRING) return undefined;
    const nodes = blankNodesOfTables.get(ids) ?? new Map<string, Value>();
    const name = `${offset} ${value.text}`;
    const node = nodes.get(name) ?? valueOfKey(environment.newBlankKey());
    blankNodesOfTables.set(ids, nodes.set(name, node));
    return node;
  };
}

const forms = new Map(
  Object.entries<Form>({
    '||': connective(true),
    '&&': connective(false),
    in: membership(false),
    notin: membership(true),
    bnode: blankNode,
    bound:
      ([arg = fail]) =>
      (ids, offset) =>
        arg(ids, offset) ? TRUE : FALSE,
    if:
      ([condition = fail, then = fail, otherwise = fail]) =>
      (ids, offset) => {
        const truth = truthOf(condition(ids, offset));
        return truth === undefined ? undefined : (truth ? then : otherwise)(ids, offset);
      },
    coalesce: (args) => (ids, offset) => {
      for (const arg of args) {
        const value = arg(ids, offset);
        if (value) return value;
      }
      return undefined;
    },
    now(_args, { nowMs }) {
      const now = literalOf(new Date(nowMs).toISOString(), XSD_DATE_TIME);
      return () => now;
    },
  }),
);

function compileCall(name: string, args: Evaluate[], environment: Environment): Evaluate {
  const form = forms.get(name);
  if (form) return form(args, environment);

  const [first = fail, second = fail] = args;
  const unary = unaryFunctions.get(name);
  if (unary && args.length === 1) {
    return (ids, offset) => {
      const value = first(ids, offset);
      return value && unary(value, environment);
    };
  }
  const binary = binaryFunctions.get(name);
  if (binary) {
    return (ids, offset) => {
      const one = first(ids, offset);
      const other = one && second(ids, offset);
      return one && other && binary(one, other, environment);
    };
  }
  const variadic = variadicFunctions.get(name);
  if (!variadic) return fail;
  return (ids, offset) => {
    const values = args.map((arg) => arg(ids, offset));
    return values.every((value) => value !== undefined) ? variadic(values, environment) : undefined;
  };
}

export function compileExpression(expression: Expression, environment: Environment): Evaluate {
  if (expression.kind === 'term') {
    const value = valueOfKey(expression.key);
    return () => value;
  }
  if (expression.kind === 'variable') {
    const { column } = expression;
    return (ids, offset) => {
      const id = ids[offset + column]!;
      return id === UNBOUND ? undefined : environment.valueOf(id);
    };
  }
  const [first] = expression.args;
  // This spares fetching the term.
  if (expression.name === 'bound' && first?.kind === 'variable') {
    return (ids, offset) => (ids[offset + first.column] === UNBOUND ? FALSE : TRUE);
  }
  const args = expression.args.map((arg) => compileExpression(arg, environment));
  // The parser leaves a tab or a line break between NOT and IN in the name.
  return compileCall(expression.name.replace(/^not\s.*in$/s, 'notin'), args, environment);
}
