import { resolveIri } from '../expressions/iri.js';

interface Node {
  subType?: string;
  prefix?: string;
  value?: unknown;
}

function settle(node: Node, baseIri: string | undefined): void {
  if (node.subType === 'namedNode' && typeof node.value === 'string') {
    const isPrefixed = node.prefix !== undefined;
    node.value = isPrefixed ? node.value.replaceAll('\\', '') : (resolveIri(node.value, baseIri) ?? node.value);
    return;
  }
  for (const child of Object.values(node) as unknown[]) if (child && typeof child === 'object') settle(child, baseIri);
}

/**
 * Resolves a query's relative IRIs in place, and takes the escapes out of its local names: Traqula would keep those, and
 * `..` too. Gives the base that holds after the prologue.
 */
export function settleIris(tree: { context: Node[] }, outerBaseIri: string | undefined): string | undefined {
  let baseIri = outerBaseIri;
  for (const declaration of tree.context) {
    settle(declaration, baseIri);
    if (declaration.subType === 'base') baseIri = (declaration.value as { value: string }).value;
  }
  settle(tree as Node, baseIri);
  return baseIri;
}
