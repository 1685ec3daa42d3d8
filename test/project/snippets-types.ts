// Type-checks blocks of the manual against the built package, each as a module and all in one program.
import { basename, join } from 'node:path';
import ts from 'typescript';
import { projectRoot } from '../support/requirements.js';
import type { Block } from './snippets-pages.js';
import { DEFAULT_ENTRY_POINTS, entryPoints, generatedModules, variables } from './snippets-preludes.js';

const OPTIONS: ts.CompilerOptions = {
  strict: true,
  checkJs: true,
  allowJs: true,
  noEmit: true,
  skipLibCheck: true,
  target: ts.ScriptTarget.ES2022,
  module: ts.ModuleKind.NodeNext,
  moduleDetection: ts.ModuleDetectionKind.Force,
  lib: ['lib.es2023.d.ts', 'lib.esnext.disposable.d.ts'],
  types: ['node'],
  typeRoots: [join(projectRoot, 'node_modules/@types')],
};

/** Those that a block mentions, and does not declare at its top level. */
function namesAssumedBy(text: string): { names: Set<string>; hasImports: boolean } {
  const { statements } = ts.createSourceFile('block.ts', text, ts.ScriptTarget.Latest);
  const [mentioned, declared] = [new Set<string>(), new Set<string>()];
  function visit(node: ts.Node, isTopLevel: boolean): void {
    if (ts.isIdentifier(node)) mentioned.add(node.text);
    const isBinding = ts.isVariableDeclaration(node) || ts.isBindingElement(node) || ts.isImportSpecifier(node);
    if (isTopLevel && isBinding && ts.isIdentifier(node.name)) declared.add(node.name.text);
    ts.forEachChild(node, (child) => visit(child, isTopLevel && !ts.isFunctionLike(node)));
  }
  for (const each of statements) visit(each, ts.isVariableStatement(each) || ts.isImportDeclaration(each));
  const names = new Set([...mentioned].filter((name) => !declared.has(name)));
  return { names, hasImports: statements.some(ts.isImportDeclaration) };
}

/** One line that brings in what the block assumes. */
async function importsFor({ page, text }: Block, preludePath: string): Promise<string> {
  const { names, hasImports } = namesAssumedBy(text);
  const lines: string[] = [];
  const take = (offered: string[], from: string): void => {
    const wanted = offered.filter((name) => names.delete(name));
    if (wanted.length > 0) lines.push(`import { ${wanted.join(', ')} } from '${from}';`);
  };
  for (const entry of hasImports ? [] : (entryPoints[page] ?? DEFAULT_ENTRY_POINTS)) {
    take(Object.keys((await import(entry)) as object), entry);
  }
  // Imports cannot be assigned to, and variables can.
  const assumed = Object.keys(variables[page] ?? {}).filter((name) => names.has(name));
  const from = `./${basename(preludePath, '.ts')}.js`;
  if (assumed.length > 0) lines.push(`import assumed from '${from}'; let { ${assumed.join(', ')} } = assumed;`);
  return lines.join(' ');
}

/** Gives each error as `page:line: message`. */
export async function typeErrorsOf(blocks: readonly Block[]): Promise<string[]> {
  const files = new Map(Object.entries(generatedModules).map(([path, text]) => [join(projectRoot, path), text]));
  const blocksByPath = new Map<string, Block>();
  for (const block of blocks) {
    const preludePath = join(projectRoot, `${block.page}.prelude.ts`);
    const members = Object.entries(variables[block.page] ?? {}).map(([name, type]) => `${name}: ${type};`);
    files.set(preludePath, `declare const assumed: { ${members.join(' ')} }; export default assumed;`);
    const path = join(projectRoot, `${block.page}.${block.lineNumber}.${block.language}`);
    // On the block's first line, so that the lines keep their numbers.
    files.set(path, `${await importsFor(block, preludePath)} ${block.text}`);
    blocksByPath.set(path, block);
  }
  const host = ts.createCompilerHost(OPTIONS);
  host.fileExists = (path) => files.has(path) || ts.sys.fileExists(path);
  host.readFile = (path) => files.get(path) ?? ts.sys.readFile(path);
  const program = ts.createProgram([...files.keys()], OPTIONS, host);
  return [...files.keys()].flatMap((path) => {
    const [file, block] = [program.getSourceFile(path)!, blocksByPath.get(path)];
    return [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)].map((error) => {
      const { line } = file.getLineAndCharacterOfPosition(error.start ?? 0);
      const place = block ? `${block.page}:${block.lineNumber + line}` : basename(path);
      return `${place}: ${ts.flattenDiagnosticMessageText(error.messageText, '\n')}`;
    });
  });
}
