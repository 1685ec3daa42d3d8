// Reads the manual's Markdown, as far as its checks need.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { projectRoot } from '../support/requirements.js';

export interface Block {
  readonly page: string;
  /** Of its first line of code, from 1. */
  readonly lineNumber: number;
  readonly language: string;
  readonly text: string;
}

export interface Page {
  /** From the project's root. */
  readonly path: string;
  readonly blocks: readonly Block[];
  /** All that is outside the blocks. */
  readonly prose: string;
}

const FENCE = /^ *```(.*)\n([^]*?)^ *```$/gm;

export function parsePage(path: string, markdown: string): Page {
  const blocks = [...markdown.matchAll(FENCE)].map(({ 1: language, 2: text, index }) => {
    return {
      page: path,
      lineNumber: markdown.slice(0, index).split('\n').length + 1,
      language: language!,
      text: text!,
    };
  });
  return { path, blocks, prose: markdown.replace(FENCE, '') };
}

export const readPage = (path: string): Page => parsePage(path, readFileSync(join(projectRoot, path), 'utf8'));

export const pages = ['.', 'docs', 'examples']
  .flatMap((folder) => readdirSync(join(projectRoot, folder)).map((name) => join(folder, name)))
  .filter((path) => path.endsWith('.md'))
  .map(readPage);

/** As GitHub makes them. */
export function anchorsOf({ prose }: Page): string[] {
  const slugs = [...prose.matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading!
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, '')
      .replaceAll(' ', '-'),
  );
  return slugs.map((slug, index) => {
    const earlierCount = slugs.slice(0, index).filter((other) => other === slug).length;
    return earlierCount > 0 ? `${slug}-${earlierCount}` : slug;
  });
}

export function relativeLinksOf({ prose }: Page): string[] {
  const links = [...prose.replace(/`[^`]*`/g, '').matchAll(/\]\(([^)]+)\)/g)].map(([, target]) => target!);
  return links.filter((target) => !/^[a-z]+:/.test(target));
}

/** The simple commands of a shell script, as words. Quotes are taken off, and nothing is expanded. */
export function commandsOf(script: string): string[][] {
  const commands: string[][] = [[]];
  const tokens = /#.*|\d?[<>]+ *\S+|[\n|&;]|(?:'[^']*'|"[^"]*"|\[[^\]\n]*\]|\(--[^)\n]*\)|[^\s'"|&;])+/g;
  for (const [token] of script.replaceAll('\\\n', ' ').matchAll(tokens)) {
    if (/^[\n|&;]/.test(token)) commands.push([]);
    else if (!/^(#|\d?[<>])/.test(token)) commands.at(-1)!.push(token.replace(/'([^']*)'|"([^"]*)"/g, '$1$2'));
  }
  return commands.filter((words) => words.length > 0);
}
