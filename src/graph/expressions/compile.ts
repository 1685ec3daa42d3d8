import { createHash } from 'node:crypto';
import { FarlaneError } from '../../core/index.js';
import type { Expression } from '../query/plan.js';
import { UNBOUND } from '../model/ids.js';
import { isEqual } from './compare.js';
import { CHARACTER_BYTES, Workspace, type Environment } from './environment.js';
import { binaryFunctions, bytesPerCharacter, not, unaryFunctions, variadicFunctions } from './functions.js';
import {
  booleanOf,
  detached,
  FALSE,
  IRI,
  isText,
  literalOf,
  STRING,
  TRUE,
  truthOf,
  valueOfKey,
  XSD_DATE_TIME,
  type Value,
} from './value.js';

/** Column `c` of the row is `ids[offset + c]`. An error, or an unbound variable, gives `undefined`. */
export type Evaluate = (ids: Uint32Array, offset: number) => Value | undefined;

/** A function that decides for itself which arguments to evaluate, and what their errors mean. */
type Form = (args: Evaluate[], environment: Environment) => Evaluate;

/** Arguments that are this short together are not worth charging for, since a query has only so many calls. */
const SHORT_SIZE = 128;
/** What remembering the node of a short label costs. */
const BLANK_NODE_BYTES = 200;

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
    const { text } = value;
    const name =
      text.length > 64 ? `${offset}#${createHash('sha256').update(text).digest('hex')}` : `${offset} ${text}`;
    if (!nodes.has(name)) environment.budget.holdHeap(BLANK_NODE_BYTES);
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

/** The parser leaves a tab or a line break between NOT and IN in the name. */
export const plainName = (name: string): string => name.replace(/^not\s.*in$/s, 'notin');

export const isKnownFunction = (name: string): boolean =>
  [forms, unaryFunctions, binaryFunctions, variadicFunctions].some((table) => table.has(plainName(name)));

/** Memory is held before a function runs. After it, what the arguments held is given back, and the result's is kept. */
function compileCall(name: string, args: Evaluate[], workspace: Workspace): Evaluate {
  const form = forms.get(name);
  if (form) return form(args, workspace.environment);

  const costBytes = bytesPerCharacter.get(name) ?? 0;
  const charge = (size: number): void => {
    if (size <= SHORT_SIZE) return;
    workspace.environment.budget.spend(Math.floor(size / 16));
    workspace.hold(costBytes * size);
  };
  const settle = (heldBefore: number, size: number, result: Value | undefined): Value | undefined => {
    if (workspace.heldBytes > heldBefore) workspace.keep(heldBefore + CHARACTER_BYTES * (result?.size ?? 0));
    return size > SHORT_SIZE && result && result.size < size && (isText(result) || result.kind === IRI)
      ? detached(result)
      : result;
  };

  const [first = fail, second = fail] = args;
  const unary = unaryFunctions.get(name);
  if (unary) {
    return (ids, offset) => {
      const { heldBytes } = workspace;
      const value = first(ids, offset);
      if (!value) return undefined;
      charge(value.size);
      return settle(heldBytes, value.size, unary(value, workspace));
    };
  }
  const binary = binaryFunctions.get(name);
  if (binary) {
    return (ids, offset) => {
      const { heldBytes } = workspace;
      const one = first(ids, offset);
      const other = one && second(ids, offset);
      if (!one || !other) return undefined;
      charge(one.size + other.size);
      return settle(heldBytes, one.size + other.size, binary(one, other));
    };
  }
  const variadic = variadicFunctions.get(name);
  if (!variadic) return fail;
  return (ids, offset) => {
    const { heldBytes } = workspace;
    const values = args.map((arg) => arg(ids, offset));
    if (!values.every((value) => value !== undefined)) return undefined;
    const size = values.reduce((total, value) => total + value.size, 0);
    charge(size);
    return settle(heldBytes, size, variadic(values, workspace));
  };
}

function compilePart(expression: Expression, workspace: Workspace): Evaluate {
  const { environment } = workspace;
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
  const args = expression.args.map((arg) => compilePart(arg, workspace));
  return compileCall(plainName(expression.name), args, workspace);
}

/** Nothing stays charged once a row is done: whoever keeps the result holds memory for it. */
export function compileExpression(expression: Expression, environment: Environment): Evaluate {
  const workspace = new Workspace(environment);
  const evaluate = compilePart(expression, workspace);
  if (expression.kind !== 'call') return evaluate;
  return (ids, offset) => {
    try {
      return evaluate(ids, offset);
    } catch (error) {
      // This is how a regular expression, the query's or one of ours, says that its stack is full.
      if (!(error instanceof RangeError)) throw error;
      throw new FarlaneError('LIMIT_EXCEEDED', 'the request matches a pattern against too long a text', {
        cause: error,
      });
    } finally {
      workspace.keep(0);
    }
  };
}
