// Plans one operation of an update that is not data. Its WHERE part becomes a SELECT of the variables that its templates have.
import type * as RDF from '@rdfjs/types';
import { toAlgebra } from '@traqula/algebra-sparql-1-1';
import type { Algebra } from '@traqula/algebra-transformations-1-1';
import {
  AstFactory,
  type GraphRef,
  type QuerySelect,
  type TermIri,
  type UpdateOperation as Syntax,
  type UpdateOperationDeleteWhere,
  type UpdateOperationModify,
} from '@traqula/rules-sparql-1-1';
import { FarlaneError } from '../../core/index.js';
import { HEAP_SHARE_BYTES, type MemoryCounter } from '../memory.js';
import { checkStorable, hasScheme, keyOf } from '../model/terms.js';
import { compile } from './compile.js';
import { settleIris } from './iris.js';
import { variablesIn } from './names.js';
import { HEAP_HINT, sizeOf, withTreeOf } from './parse.js';
import type { QuerySource } from './plan.js';
import { DEFAULT_KEY, type ModifyOperation, type TemplatePart, type UpdateOperation } from './update-plan.js';
import type { Prologue } from './update-tokens.js';

/** Its text has no code point escapes left. `line` is where it begins in the request. */
type OperationSource = QuerySource & Prologue & { line: number };

const nodes = new AstFactory({ tracksSourceLocation: false });
const loc = nodes.gen();

const algebraOf = (
  tree: Parameters<typeof toAlgebra>[0],
  { baseIri, prefixes }: Prologue,
  quads = false,
): Algebra.Operation => toAlgebra(tree, { blankToVariable: !quads, quads, baseIRI: baseIri, prefixes });

function iriOf(term: TermIri, { prefixes }: Prologue): string {
  if ('prefix' in term) return prefixes[term.prefix]! + term.value;
  if (hasScheme(term.value)) return term.value;
  throw new Error(`the relative IRI <${term.value}> cannot be resolved`);
}

function asModify({ data }: UpdateOperationDeleteWhere): UpdateOperationModify {
  const patterns = data.map((part) =>
    part.type === 'graph' ? nodes.patternGraph(part.graph, [part.triples], loc) : part,
  );
  return nodes.updateOperationModify(loc, [], data, nodes.patternGroup(patterns, loc), nodes.datasetClauses([], loc));
}

/** USING overrides WITH, which leaves the named graphs as they are. Both override the union. */
function datasetOf(
  { graph, from: { clauses } }: UpdateOperationModify,
  source: OperationSource,
): QuerySource['dataset'] {
  if (!graph && clauses.length === 0) return source.dataset;
  if (typeof source.dataset === 'object') {
    const message = 'the update has USING or WITH, so its default and named graphs cannot be given besides';
    throw new FarlaneError('INVALID_ARGUMENT', message);
  }
  if (clauses.length === 0) return { defaultGraphs: [iriOf(graph!, source)], namedGraphs: undefined };
  const listed = (type: string): string[] =>
    clauses.filter(({ clauseType }) => clauseType === type).map(({ value }) => iriOf(value, source));
  return { defaultGraphs: listed('default'), namedGraphs: listed('named') };
}

function planModify(syntax: UpdateOperationModify, source: OperationSource): ModifyOperation {
  const operation = { ...syntax, where: nodes.patternGroup([], loc) };
  const templates = algebraOf({ type: 'update', updates: [{ operation, context: [] }], loc }, source, true);
  const written = variablesIn(syntax.where);
  const [columns, blanks] = [new Map<string, number>(), new Map<string, number>()];
  const numberOf = (numbers: Map<string, number>, name: string): number =>
    numbers.get(name) ?? numbers.set(name, numbers.size).size - 1;
  const partOf = (term: RDF.Term): TemplatePart => {
    if (term.termType === 'Variable') return numberOf(columns, term.value);
    if (term.termType === 'BlankNode') return { blank: numberOf(blanks, term.value) };
    return term.termType === 'DefaultGraph' ? DEFAULT_KEY : keyOf(term);
  };
  // A variable that the WHERE part lacks is never bound, though the algebra may make up one of the same name.
  const quadsOf = (patterns: Algebra.Pattern[] = []): TemplatePart[][] =>
    patterns
      .map(({ subject, predicate, object, graph }) => [subject, predicate, object, graph])
      .filter((terms) => terms.every(({ termType, value }) => termType !== 'Variable' || written.has(value)))
      .map((terms) => terms.map(partOf));
  const { delete: deletions, insert: insertions } = templates as Algebra.DeleteInsert;
  const [deleted, added] = [quadsOf(deletions), quadsOf(insertions)];
  for (const part of added.flat()) if (typeof part === 'string') checkStorable(part);
  const select: QuerySelect = {
    type: 'query',
    subType: 'select',
    context: [],
    variables: [...columns.keys()].map((name) => nodes.termVariable(name, loc)),
    datasets: nodes.datasetClauses([], loc),
    where: syntax.where,
    solutionModifiers: {},
    loc,
  };
  const where = compile(algebraOf(select, source), written, source.baseIri, datasetOf(syntax, source));
  return {
    type: 'modify',
    where: { ...where, byteLength: sizeOf(where, HEAP_SHARE_BYTES / 4, HEAP_HINT) },
    deleted,
    added,
  };
}

function planSyntax(syntax: Syntax, source: OperationSource): UpdateOperation {
  if (syntax.subType === 'modify') return planModify(syntax, source);
  if (syntax.subType === 'deletewhere') return planModify(asModify(syntax), source);
  if (!('silent' in syntax)) throw new Error('its data stands where none may');
  const isSilent = syntax.silent;
  const keyOfGraph = (graph: GraphRef): string =>
    graph.subType === 'specific' ? `<${iriOf(graph.graph, source)}>` : DEFAULT_KEY;
  switch (syntax.subType) {
    case 'load': {
      const graphIri = syntax.destination && iriOf(syntax.destination.graph, source);
      return { type: 'load', isSilent, source: iriOf(syntax.source, source), graphIri };
    }
    case 'create':
      return { type: 'create', isSilent, graph: keyOfGraph(syntax.destination) };
    case 'clear':
    case 'drop': {
      const { subType } = syntax.destination;
      const graphs = subType === 'all' || subType === 'named' ? subType : { key: keyOfGraph(syntax.destination) };
      return { type: 'clear', isSilent, graphs };
    }
    default:
      return { type: syntax.subType, isSilent, from: keyOfGraph(syntax.source), to: keyOfGraph(syntax.destination) };
  }
}

export function planOperation(
  source: OperationSource,
  memory: MemoryCounter,
): { operation: UpdateOperation; byteLength: number } {
  return withTreeOf('update', source, memory, (tree) => {
    if (tree.type === 'query') {
      throw new FarlaneError('UNSUPPORTED', 'this is a query, and not an update', {
        hint: 'Give it to graph.query, to farlane graph query, or to an endpoint as its query parameter.',
      });
    }
    const syntax = tree.updates[0]!.operation!;
    settleIris({ ...syntax, context: [] }, source.baseIri, memory, source.prefixes);
    const operation = planSyntax(syntax, source);
    return { operation, byteLength: sizeOf(operation, HEAP_SHARE_BYTES / 4, HEAP_HINT) };
  });
}
