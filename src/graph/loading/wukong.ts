import { basename } from 'node:path';
import type * as N3 from 'n3';
import { XSD } from '../model/terms.js';
import { WordList } from '../storage/arrays.js';
import { Place } from './collector.js';
import { KeyTable } from '../storage/key-table.js';
import { faultAt, readLineBlocks, type DataFile, type OnBytes } from './text.js';
import { createParser, parsedKeyOf, type Reading } from './turtle.js';

const DECIMAL = /^([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]?INF|NaN)$/;
const attributeKinds = new Map<string, [datatype: string, form: RegExp]>([
  ['1', ['int', /^[+-]?\d+$/]],
  ['2', ['float', DECIMAL]],
  ['3', ['double', DECIMAL]],
]);
const PLAIN_TERM = /^(<[a-z]+:[^\0- <>"{}|^`\\]*>|"[^"\\]*")$/;

export const isWukongDictionary = (name: string): boolean => /^str_(index|normal|attr_index)/i.test(name);
export const isWukongData = (name: string): boolean => /^(id|attr)_/i.test(name);

async function forEachLine(file: DataFile, onBytes: OnBytes, visit: (line: string) => void): Promise<void> {
  let lineNumber = 0;
  for await (const bytes of readLineBlocks(file, onBytes)) {
    try {
      for (const line of bytes
        .toString()
        .split(/\r\n?|\n/)
        .slice(0, -1)) {
        lineNumber++;
        if (line.trim() !== '') visit(line.trim());
      }
    } catch (error) {
      throw faultAt(file.path, lineNumber, error);
    }
  }
}

/** The folder's own dictionary. */
class TermsById {
  readonly #ids = new KeyTable('the ids of a Wukong folder');
  readonly #terms = new KeyTable('the terms of a Wukong folder');
  readonly #termIndexes = new WordList('the ids of a Wukong folder');
  readonly #id = new Float64Array(1);
  readonly #idBytes = new Uint8Array(this.#id.buffer);
  readonly #key = new Place();

  define(id: string, key: string): void {
    this.#key.write(key);
    const termIndex = this.#terms.intern(this.#key.bytes, 0, this.#key.end);
    const index = this.#ids.intern(this.#bytesOf(id), 0, 8);
    if (index === this.#termIndexes.length) this.#termIndexes.push(termIndex);
    else if (this.#termIndexes.words[index] !== termIndex) throw new Error(`the id ${id} is given to two terms`);
  }

  /** `openings` are the characters that the term's key may begin with. */
  point(place: Place, id: string, role: string, openings: string): void {
    const index = this.#ids.indexOf(this.#bytesOf(id), 0, 8);
    if (index < 0) throw new Error(`the id ${id} is in none of the folder's str_ files`);
    const { text, starts } = this.#terms;
    const termIndex = this.#termIndexes.words[index]!;
    place.point(text, starts.words[termIndex]!, starts.words[termIndex + 1]!);
    if (!openings.includes(String.fromCharCode(text[place.start]!))) {
      throw new Error(`the term with the id ${id} cannot be ${role}`);
    }
  }

  #bytesOf(id: string): Uint8Array {
    if (!/^\d{1,15}$/.test(id)) throw new Error(`expected an id, not "${id}"`);
    this.#id[0] = Number(id);
    return this.#idBytes;
  }
}

function keyOfText(parser: N3.Parser, text: string): string {
  if (PLAIN_TERM.test(text)) return text;
  const quads = parser.parse(`PREFIX xsd: <${XSD}> <a:s> <a:p> ${text} .`);
  if (quads.length !== 1) throw new Error(`expected one term, not ${text}`);
  return parsedKeyOf(quads[0]!.object);
}

function attributeKeyOf(kind: string, value: string): string {
  const [datatype, form] = attributeKinds.get(kind) ?? [];
  if (!form) throw new Error(`an attribute's kind is 1, 2 or 3, not "${kind}"`);
  if (!form.test(value)) throw new Error(`"${value}" is no ${datatype}`);
  return `"${value}"^^<${XSD}${datatype}>`;
}

export async function readWukong(files: readonly DataFile[], reading: Reading): Promise<void> {
  const { collector, onBytes } = reading;
  const parser = await createParser('turtle', reading);
  const terms = new TermsById();
  for (const file of files.filter(({ path }) => isWukongDictionary(basename(path)))) {
    const hasKind = /^str_attr/i.test(basename(file.path));
    const form = hasKind ? /^(.*\S)\s+(\d+)\s+\d$/s : /^(.*\S)\s+(\d+)$/s;
    await forEachLine(file, onBytes, (line) => {
      const [, text, id] = form.exec(line) ?? [];
      if (!text || !id) throw new Error(hasKind ? 'expected a term, an id and a kind' : 'expected a term and an id');
      if (text !== '__PREDICATE__') terms.define(id, keyOfText(parser, text));
    });
  }
  for (const file of files.filter(({ path }) => isWukongData(basename(path)))) {
    const hasValues = /^attr/i.test(basename(file.path));
    await forEachLine(file, onBytes, (line) => {
      const fields = line.split(/\s+/);
      if (fields.length !== (hasValues ? 4 : 3)) {
        throw new Error(`expected ${hasValues ? 'two ids, a kind and a value' : 'three ids'}, not "${line}"`);
      }
      terms.point(collector.subject, fields[0]!, 'a subject', '<_');
      terms.point(collector.predicate, fields[1]!, 'a predicate', '<');
      if (hasValues) collector.object.write(attributeKeyOf(fields[2]!, fields[3]!));
      else terms.point(collector.object, fields[2]!, 'an object', '<_"');
      collector.graph.end = collector.graph.start;
      collector.add();
    });
  }
}
