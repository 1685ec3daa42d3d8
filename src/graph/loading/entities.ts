// The entities that an XML file declares in its own DOCTYPE. The XML parser leaves these to its caller.
import { FarlaneError, printable } from '../../core/index.js';

/** All uses of entities may together give this many characters, and so many more for each byte of the file so far. */
const FREE_CHARACTERS = 2 ** 20;
const CHARACTERS_PER_BYTE = 20;
const MAX_NESTING = 32;

const QUOTED = `"[^"]*"|'[^']*'`;
const PARTS = new RegExp(String.raw`<!--.*?-->|<\?.*?\?>|<!(?:${QUOTED}|[^"'>])*>|%[^\s;%]+;|${QUOTED}`, 'gs');
const ENTITY = new RegExp(String.raw`^<!ENTITY\s+(%\s+)?([^\s"']+)\s+(SYSTEM|PUBLIC)?\s*(?:(${QUOTED})\s*)+`);
const CHARACTER_REFERENCE = /&#(x[\da-fA-F]+|\d+);/g;

function unread(what: string): FarlaneError {
  const hint = 'Write its text into the file. For a file that you trust, `xmllint --noent --dtdattr` does that.';
  return new FarlaneError('UNSUPPORTED', printable(what), { hint });
}

function characterOf(_: string, digits: string): string {
  const code = Number(`0${digits}`);
  if (code > 0 && code <= 0x10ffff) return String.fromCodePoint(code);
  throw new Error(`&#${digits}; is no character`);
}

export class Entities {
  /** Of the file, so far. */
  byteCount = 0;
  /** For the parser to look entities up in. */
  readonly table = new Proxy({}, { get: (_, name: string) => this.#valueOf(name) });
  readonly #values = new Map(
    Object.entries({ amp: '&', lt: '<', gt: '>', quot: '"', apos: "'" }).map(([name, text]) => [name, () => text]),
  );
  #characterCount = 0;
  readonly #open = new Set<string>();

  declare(doctype: string): void {
    for (const [part] of doctype.matchAll(PARTS)) {
      if (part.startsWith('%')) throw unread(`the DOCTYPE uses the parameter entity ${part}, which is not read`);
      if (/^<!ATTLIST[^"']*["']/.test(part)) throw unread('the DOCTYPE gives attributes defaults, which are not read');
      const [, isParameter, name, isExternal, quoted] = ENTITY.exec(part) ?? [];
      // The first declaration of a name holds.
      if (!name || isParameter || this.#values.has(name)) continue;
      const text = isExternal ? '' : quoted!.slice(1, -1).replace(CHARACTER_REFERENCE, characterOf);
      this.#values.set(name, () => {
        if (isExternal) throw unread(`the entity &${name}; is in ${quoted}, and nothing is fetched for an entity`);
        return this.#expand(name, text);
      });
    }
  }

  #valueOf(name: string): string {
    const value = this.#values.get(name);
    if (value) return value();
    if (/[\s<&]/.test(name)) throw new Error('an & that begins no entity must be written as &amp;');
    throw new Error(`the entity &${name}; is not declared`);
  }

  #expand(name: string, text: string): string {
    if (text.includes('<')) throw unread(`the entity &${name}; holds markup, which is not read`);
    if (this.#open.has(name)) throw new Error(`the entity &${name}; refers to itself`);
    this.#characterCount += text.length;
    const isTooLong = this.#characterCount > FREE_CHARACTERS + CHARACTERS_PER_BYTE * this.byteCount;
    if (isTooLong || this.#open.size >= MAX_NESTING) {
      const [outermost = name] = this.#open;
      const excess = isTooLong ? `to over ${CHARACTERS_PER_BYTE} times the file` : `over ${MAX_NESTING} deep`;
      throw new FarlaneError('LIMIT_EXCEEDED', printable(`at &${outermost};, entities expand ${excess}`));
    }
    this.#open.add(name);
    const expanded = text.replace(/&(?:#(x[\da-fA-F]+|\d+)|([^&;]*));/g, (all, digits?: string, inner?: string) =>
      digits ? characterOf(all, digits) : this.#valueOf(inner!),
    );
    this.#open.delete(name);
    return expanded;
  }
}
