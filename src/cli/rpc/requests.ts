// The requests of `rpc call`, from JSON.
import { TextDecoder } from 'node:util';
import { create, toBinary, type DescMessage, type Message, type Registry } from '@bufbuild/protobuf';
import { ENCODING_HINT, encodingOf, messageOf } from '../../core/index.js';
import { readJson } from '../../rpc/index.js';
import { wrongCall } from '../failure.js';
import { readTextFile } from '../files.js';
import { formatSize } from '../units.js';

/** Cuts text into JSON values as it arrives. They may be on lines of their own, on many lines, or side by side. */
class JsonSplitter {
  unfinished = '';
  #depth = 0;
  #isInString = false;
  #isEscaped = false;

  *add(text: string): Generator<string> {
    let start = 0;
    for (let at = 0; at < text.length; at++) {
      if (!this.#endsValue(text[at]!)) continue;
      const value = this.unfinished + text.slice(start, (start = at + 1));
      [this.unfinished, this.#depth] = ['', 0];
      if (value.trim() !== '') yield value;
    }
    this.unfinished += text.slice(start);
  }

  #endsValue(character: string): boolean {
    if (this.#isEscaped) this.#isEscaped = false;
    else if (character === '"') this.#isInString = !this.#isInString;
    else if (this.#isInString) this.#isEscaped = character === '\\';
    else if (character === '{' || character === '[') this.#depth++;
    else if (character === '}' || character === ']') return --this.#depth <= 0;
    else return character === '\n' && this.#depth === 0;
    return false;
  }
}

async function* textOfStandardInput(): AsyncGenerator<string> {
  let decoder: TextDecoder | undefined;
  const decode = (chunk?: Buffer): string => {
    try {
      return decoder?.decode(chunk, { stream: chunk !== undefined }) ?? '';
    } catch {
      throw wrongCall(`standard input is not valid ${decoder!.encoding.toUpperCase()}`, ENCODING_HINT);
    }
  };
  for await (const chunk of process.stdin as AsyncIterable<Buffer>) {
    decoder ??= new TextDecoder(encodingOf(chunk), { fatal: true });
    yield decode(chunk);
  }
  yield decode();
}

/** `source` is JSON, `@FILE`, or `-` for standard input. */
export class Requests {
  readonly #source: string;
  readonly #path: string | undefined;

  constructor(
    source: string,
    readonly type: DescMessage,
    readonly registry: Registry,
    readonly limitBytes: number,
  ) {
    this.#source = source;
    this.#path = source === '-' ? source : /^@(.+)/s.exec(source)?.[1];
  }

  async one(): Promise<Message> {
    return this.#parse((await this.#text()).trim() || '{}', 'the request');
  }

  /** Those of standard input are sent as they come. Any others are all checked first. */
  async many(): Promise<Message[] | AsyncIterable<Message>> {
    if (this.#path === '-') return this.#split(textOfStandardInput());
    const all: Message[] = [];
    for await (const request of this.#split([await this.#text()])) all.push(request);
    return all;
  }

  async #text(): Promise<string> {
    return this.#path === undefined ? this.#source : await readTextFile(this.#path, this.limitBytes);
  }

  async *#split(pieces: Iterable<string> | AsyncIterable<string>): AsyncGenerator<Message> {
    const splitter = new JsonSplitter();
    let count = 0;
    for await (const piece of pieces) {
      for (const json of splitter.add(piece)) yield this.#parse(json, `request ${++count}`);
      if (splitter.unfinished.length > this.limitBytes) {
        throw wrongCall(`request ${count + 1} is over the limit of ${formatSize(this.limitBytes)}`);
      }
    }
    if (splitter.unfinished.trim() !== '') yield this.#parse(splitter.unfinished, `request ${count + 1}`);
  }

  #parse(json: string, what: string): Message {
    const { type, registry } = this;
    try {
      const request = readJson(type, json, { registry });
      // Finds a missing required field before the request is sent.
      toBinary(type, create(type, request));
      return request;
    } catch (error) {
      throw wrongCall(`${what} is no ${type.typeName}: ${messageOf(error)}`, this.#hintFor(json));
    }
  }

  #hintFor(json: string): string {
    if (this.#path === undefined && /^[\w./].*\.(nd)?jsonl?$/.test(json)) return `To read a file, write @${json}.`;
    if (/^\s*[[,]/.test(json)) return 'A stream takes one object after another, with no commas and no array.';
    return `Its fields are: ${this.type.fields.map(({ name }) => name).join(', ') || 'none'}.`;
  }
}
