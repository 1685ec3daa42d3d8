// The mix files of Wukong's emulator, and the query templates that they name.
import { existsSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { wrongCall } from '../failure.js';
import { readTextFile } from '../files.js';

export interface QueryClass {
  /** As the mix names it. */
  readonly file: string;
  readonly path: string;
  readonly kind: 'light' | 'heavy';
  readonly weight: number;
  readonly template: Template;
}

export interface Template {
  /** The declarations of base and prefixes. */
  readonly prologue: string;
  /** The text before, between and after the placeholders, so one more than there are classes. */
  readonly parts: readonly string[];
  readonly classes: readonly string[];
}

const IRI = String.raw`<[^<>"{}|^\s]*>`;
const STRINGS = ['"""', "'''", '"', "'"].map((quote) => String.raw`${quote}(?:[^\\]|\\.)*?${quote}`).join('|');
const NAME = String.raw`(?:[\p{L}\p{N}_.-]*[\p{L}\p{N}_-])?`;
// IRIs, strings, comments and prefixed names are matched only to be passed over: a percent sign in them is their own.
const TOKEN = new RegExp(
  String.raw`%(${NAME}:${NAME}|${IRI})|${IRI}|${STRINGS}|#[^\n]*|:(?:[\p{L}\p{N}_:.-]|%[\da-fA-F]{2}|\\.)*`,
  'gsu',
);
const PROLOGUE = new RegExp(String.raw`^(?:\s|#[^\n]*|BASE|PREFIX\s+[^\s:]*:|${IRI})*`, 'iu');

function parseTemplate(text: string): Template {
  const parts: string[] = [];
  const classes: string[] = [];
  let start = 0;
  for (const { 0: token, 1: name, index } of text.matchAll(TOKEN)) {
    if (name === undefined) continue;
    parts.push(text.slice(start, index));
    classes.push(name);
    start = index + token.length;
  }
  return { prologue: PROLOGUE.exec(text)![0], parts: [...parts, text.slice(start)], classes };
}

export async function readMix(mixPath: string): Promise<QueryClass[]> {
  const [head, ...entries] = (await readTextFile(mixPath))
    .split('\n')
    .map((line, index) => ({ text: line.trim(), where: `${mixPath}, line ${index + 1}` }))
    .filter(({ text }) => text !== '' && !text.startsWith('#'));
  const hint = 'A mix begins with "LIGHT_COUNT HEAVY_COUNT". Then each line is "QUERY_FILE WEIGHT", light ones first.';
  const counts = /^(\d+)\s+(\d+)$/.exec(head?.text ?? '');
  if (!counts) throw wrongCall(`${head?.where ?? mixPath}: expected two counts`, hint);
  const [lightCount, heavyCount] = [Number(counts[1]), Number(counts[2])];
  if (entries.length !== lightCount + heavyCount) {
    throw wrongCall(`${head!.where}: it counts ${lightCount + heavyCount} queries, but ${entries.length} follow`, hint);
  }
  const classes: QueryClass[] = [];
  for (const { text, where } of entries) {
    const [, name, weight] = /^(.+)\s(\d{1,15}(?:\.\d+)?)$/.exec(text) ?? [];
    if (name === undefined) throw wrongCall(`${where}: expected a file and a weight`, hint);
    const file = name.trim();
    // Wukong's own mixes name their files from where it is started.
    const path = [resolve(dirname(mixPath), file), resolve(file)].find((candidate) => existsSync(candidate));
    if (path === undefined) throw wrongCall(`${where}: ${file} is neither beside the mix nor in the working folder`);
    const kind = classes.length < lightCount ? 'light' : 'heavy';
    classes.push({ file, path, kind, weight: Number(weight), template: parseTemplate(await readTextFile(path)) });
  }
  if (!classes.some(({ weight }) => weight > 0)) throw wrongCall(`${mixPath}: no query has a weight above 0`, hint);
  return classes.filter(({ weight }) => weight > 0);
}
