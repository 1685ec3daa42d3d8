import { toAlgebra } from '@traqula/algebra-sparql-1-1';
import { Parser } from '@traqula/parser-sparql-1-1';
import { AstFactory, type SparqlQuery } from '@traqula/rules-sparql-1-1';
import { FarlaneError, messageOf, printable } from '../../core/index.js';
import { hexOf } from '../formats/term-text.js';
import { HEAP_SHARE_BYTES, type MemoryCounter } from '../memory.js';
import { compile } from './compile.js';
import { settleIris } from './iris.js';
import { variablesIn } from './names.js';
import type { Plan, QuerySource } from './plan.js';
import { plainTextOf, textForParser, WORD_BYTES } from './text.js';

const MAX_REASON_LENGTH = 400;
const LONG_TEXT_LENGTH = 65_536;
export const HEAP_HINT = "Shorten it, or raise Node's --max-old-space-size.";

/** The parser cuts a local name off at its first colon. It asks for the token's place just before, so the whole is at hand. */
function wholeNameFactory(): AstFactory {
  const factory = new AstFactory({ tracksSourceLocation: false });
  const termNamed = factory.termNamed.bind(factory);
  let image = '';
  return Object.assign(factory, {
    sourceLocation(token?: { image?: string }) {
      image = token?.image ?? '';
      return factory.gen();
    },
    termNamed(loc: SparqlQuery['loc'], value: string, prefix?: string) {
      return prefix === undefined ? termNamed(loc, value) : termNamed(loc, image.slice(prefix.length + 1), prefix);
    },
  });
}

const parser = new Parser({
  lexerConfig: { positionTracking: 'full' },
  defaultContext: { astFactory: wholeNameFactory() },
});

/** What is parsed. An operation of an update has the prologue of its request, and begins on some line of that. */
type Source = Pick<QuerySource, 'text' | 'baseIri'> & { prefixes?: Record<string, string>; line?: number };

const OBJECT_BYTES = 48;
const SLOT_BYTES = 8;

/**
 * About what plain data takes of the heap, counting a part as often as it is reached. That is also its size once it has
 * been expanded, or posted to another thread. It refuses as soon as that is above the limit.
 */
export function sizeOf(root: object, limitBytes: number, hint: string): number {
  let bytes = 0;
  const waiting = [root];
  for (let node; (node = waiting.pop());) {
    bytes += OBJECT_BYTES;
    for (const child of (Array.isArray(node) ? node : Object.values(node)) as unknown[]) {
      bytes += SLOT_BYTES + (typeof child === 'string' ? 2 * child.length : 0);
      if (child && typeof child === 'object') waiting.push(child);
    }
    if (bytes <= limitBytes) continue;
    const message = `the request, written out in full, needs more than ${Math.floor(limitBytes)} bytes of memory`;
    throw new FarlaneError('LIMIT_EXCEEDED', message, { hint });
  }
  return bytes;
}

function syntaxError(kind: string, text: string, line: number, error: unknown): FarlaneError {
  if (error instanceof FarlaneError) return error;
  if (error instanceof RangeError) {
    const hint = 'IN and VALUES take long lists.';
    return new FarlaneError('LIMIT_EXCEEDED', `the ${kind} has too long a chain of operators`, { hint, cause: error });
  }
  const reason = messageOf(error)
    // Text that is pasted from a page brings spaces that look like any other, or like nothing.
    .replace(/->([\p{Z}\p{Cf}])<-/u, (_, character: string) => `U+${hexOf(character)}`)
    .replace(
      /at offset: (\d+), skipped.*/,
      (_, offset: string) => `on line ${text.slice(0, Number(offset)).split('\n').length}`,
    )
    .replace(/on line (\d+)/, (_, own: string) => `on line ${Number(own) + line - 1}`)
    .replace(/\n\s*\d+\. .*|\n-*\^/g, '')
    .replace(/: one of these possible Token sequences:/, ' something else,')
    .replace(/\s*\n\s*/g, ': ');
  const message = `the ${kind} is not valid SPARQL: ${printable(reason.slice(0, MAX_REASON_LENGTH))}`;
  const deletesBlank = kind === 'update' && /DELETE/i.test(text) && /but found: '(?:[[(]|_:)/.test(reason);
  const hint = deletesBlank ? 'What is deleted cannot have a blank node or a list. Use a variable.' : undefined;
  return new FarlaneError('SYNTAX_ERROR', message, { hint, cause: error });
}

/** `SELECT *` lists its variables as they come in the text. */
function sortByText(text: string, plan: Pick<Plan, 'form'>): void {
  if (plan.form.type !== 'select') return;
  const firstPlaces = new Map<string, number>();
  for (const { 1: name, index } of text.matchAll(/[?$]([\p{L}\p{N}_]+)/gu))
    if (!firstPlaces.has(name!)) firstPlaces.set(name!, index);
  const { variables, columns } = plan.form;
  const placeOf = (at: number): number => firstPlaces.get(variables[at]!) ?? text.length;
  const order = [...variables.keys()].sort((one, other) => placeOf(one) - placeOf(other));
  Object.assign(plan.form, { variables: order.map((at) => variables[at]), columns: order.map((at) => columns[at]) });
}

/** Parses a text for `use`. What either throws is put into our words. */
export function withTreeOf<Result>(
  kind: 'query' | 'update',
  source: Source,
  memory: MemoryCounter,
  use: (tree: SparqlQuery) => Result,
): Result {
  const { text, baseIri, prefixes, line = 1 } = source;
  let rewritten = text;
  try {
    // The escapes of an update were replaced before it was cut into operations.
    rewritten = textForParser(kind === 'query' ? plainTextOf(text) : text, memory);
    const tree = parser.parse(rewritten, { baseIRI: baseIri, prefixes });
    // A list of objects repeats its subject and its path, so a short text can stand for a great many patterns.
    sizeOf(tree, Math.min(HEAP_SHARE_BYTES, 2 ** 23 + WORD_BYTES * text.length), 'Shorten its paths and lists.');
    return use(tree);
  } catch (error) {
    throw syntaxError(kind, rewritten, line, error);
  } finally {
    // The parser keeps the tokens of its last text.
    if (text.length > LONG_TEXT_LENGTH) parser.parse('ASK {}');
  }
}

export function planOf(source: QuerySource, memory: MemoryCounter): Plan {
  const { text, baseIri, dataset } = source;
  return withTreeOf('query', source, memory, (tree) => {
    if (tree.type === 'update') {
      if (tree.updates.every(({ operation }) => !operation)) throw new Error('it is empty');
      throw new FarlaneError('UNSUPPORTED', 'this is an update, and not a query', {
        hint: 'Give it to graph.update, to farlane graph update, or to an endpoint as its update parameter.',
      });
    }
    const base = settleIris(tree, baseIri, memory);
    const plan = compile(
      toAlgebra(tree, { blankToVariable: true, baseIRI: baseIri }),
      variablesIn(tree),
      base,
      dataset,
    );
    if (tree.subType === 'select' && tree.variables[0]?.type === 'wildcard') sortByText(text, plan);
    return { ...plan, byteLength: sizeOf(plan, HEAP_SHARE_BYTES / 4, HEAP_HINT) };
  });
}
