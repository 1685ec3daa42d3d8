// The exported types of each entry point, and the types that those mention, as the built declarations have them.
import { join, relative } from 'node:path';
import ts from 'typescript';
import { root } from './files.js';

const printer = ts.createPrinter({ removeComments: true });

function print(declaration) {
  const node = ts.isVariableDeclaration(declaration) ? declaration.parent.parent : declaration;
  const text = printer
    .printNode(ts.EmitHint.Unspecified, node, node.getSourceFile())
    .replace(/^(export )?(declare )?/, '')
    .replace(/^ *(#private|private (?!constructor).*);\n/gm, '')
    .replace(/^( {4})+/gm, (indent) => indent.slice(indent.length / 2));
  // Of a constant table only the keys are a promise, and not the wording in it.
  return node === declaration ? text : text.replace(/: \{\n(?: {4}.*\n)+ {2}\};/g, ': { … };');
}

/** `entries` maps import paths to declaration files. Each type is written out once, where it first comes. */
export function describeTypes(entries) {
  const files = Object.values(entries).map((file) => join(root, file));
  const program = ts.createProgram(files, { module: ts.ModuleKind.NodeNext, types: [], noEmit: true });
  const checker = program.getTypeChecker();
  const resolve = (symbol) => (symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol);
  const isOurs = (declaration) => relative(root, declaration.getSourceFile().fileName).startsWith('dist/');
  const isTopLevel = (declaration) =>
    ts.isVariableDeclaration(declaration) || ts.isSourceFile(declaration.parent ?? declaration);
  const written = new Set();
  const mentioned = new Set();

  function noteMentions(node) {
    const found = ts.isIdentifier(node) && checker.getSymbolAtLocation(node);
    const symbol = found && resolve(found);
    if (symbol && symbol.declarations?.some((declaration) => isOurs(declaration) && isTopLevel(declaration)))
      mentioned.add(symbol);
    ts.forEachChild(node, noteMentions);
  }

  function write(symbol) {
    if (written.has(symbol)) return [];
    written.add(symbol);
    symbol.declarations.forEach(noteMentions);
    return symbol.declarations.map(print);
  }

  const sections = Object.keys(entries).map((name, index) => {
    const module = checker.getSymbolAtLocation(program.getSourceFile(files[index]));
    const exported = checker.getExportsOfModule(module).sort((one, other) => (one.name < other.name ? -1 : 1));
    const isTypeOnly = (symbol) =>
      !(resolve(symbol).flags & ts.SymbolFlags.Value) ||
      symbol.declarations.some(ts.isTypeOnlyImportOrExportDeclaration);
    const list = exported.map((symbol) => `export ${isTypeOnly(symbol) ? 'type ' : ''}${symbol.name}`).join('\n');
    return [`# ${name}`, list, ...exported.map(resolve).flatMap(write)].join('\n\n');
  });
  // A Set's iterator also visits what is added meanwhile.
  const others = [];
  for (const symbol of mentioned) others.push(...write(symbol));
  return [...sections, ['# Mentioned, but not exported', ...others.sort()].join('\n\n')].join('\n\n');
}
