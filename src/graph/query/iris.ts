import { resolveIri } from '../expressions/iri.js';
import { checkCount, queryLimits } from '../limits.js';
import type { MemoryCounter } from '../memory.js';

interface Node {
  subType?: string;
  prefix?: string;
  key?: string;
  value?: unknown;
}

interface Scope {
  baseIri: string | undefined;
  readonly prefixLengths: Map<string | undefined, number>;
  characterCount: number;
  readonly memory: MemoryCounter;
}

function settle(node: Node, scope: Scope): void {
  if (node.subType === 'namedNode' && typeof node.value === 'string') {
    const isPrefixed = node.prefix !== undefined;
    const value = isPrefixed ? node.value.replaceAll('\\', '') : (resolveIri(node.value, scope.baseIri) ?? node.value);
    node.value = value;
    const length = value.length + (isPrefixed ? (scope.prefixLengths.get(node.prefix) ?? 0) : 0);
    scope.characterCount += length;
    checkCount('characters in its IRIs, written out', scope.characterCount, queryLimits.iriCharacters);
    scope.memory.holdHeap(2 * length);
    return;
  }
  for (const child of Object.values(node) as unknown[]) if (child && typeof child === 'object') settle(child, scope);
}

/**
 * Resolves a query's relative IRIs in place, and takes the escapes out of its local names: Traqula would keep those, and
 * `..` too. Gives the base that holds after the prologue.
 */
export function settleIris(
  tree: { context: Node[] },
  outerBaseIri: string | undefined,
  memory: MemoryCounter,
  outerPrefixes: Record<string, string> = {},
): string | undefined {
  const prefixLengths = new Map(Object.entries(outerPrefixes).map(([prefix, iri]) => [prefix, iri.length]));
  const scope: Scope = { baseIri: outerBaseIri, prefixLengths, characterCount: 0, memory };
  for (const declaration of tree.context) {
    settle(declaration, scope);
    const { value } = declaration.value as { value: string };
    if (declaration.subType === 'base') scope.baseIri = value;
    else scope.prefixLengths.set(declaration.key, value.length);
  }
  settle(tree as Node, scope);
  return scope.baseIri;
}
