// What is wrong with a call whatever the data holds. For a row it would only be an error of SPARQL's, which a FILTER takes
// for false, so the query is refused when it is planned.
import { FarlaneError, printable } from '../../core/index.js';
import type { Expression } from '../query/plan.js';
import { isKnownFunction } from './compile.js';
import { parseReplacement } from './matching.js';
import { areValidFlags, patternOf } from './regex.js';
import { isText, keyOfValue, STRING, stringOf, valueOfKey, type Value } from './value.js';

const MAX_SHOWN_LENGTH = 200;

const shown = (text: string): string =>
  printable(text.length > MAX_SHOWN_LENGTH ? `${text.slice(0, MAX_SHOWN_LENGTH)}…` : text);

/** A term, or one that STR and CONCAT make of terms. */
function constantOf(expression: Expression | undefined): Value | undefined {
  if (expression?.kind === 'term') return valueOfKey(expression.key);
  if (expression?.kind !== 'call' || (expression.name !== 'str' && expression.name !== 'concat')) return undefined;
  const parts = expression.args.map(constantOf);
  if (!parts.every((part) => part !== undefined)) return undefined;
  if (expression.name === 'concat' && !parts.every(isText)) return undefined;
  return stringOf(parts.map(({ text }) => text).join(''));
}

function checkMatching(name: string, args: Expression[]): void {
  const isReplace = name === 'replace';
  const refuse = (role: string, value: Value, reason: string): FarlaneError =>
    new FarlaneError(
      'INVALID_ARGUMENT',
      `${name.toUpperCase()} cannot take the ${role} ${shown(keyOfValue(value))}: ${shown(reason)}`,
    );
  const stringAt = (index: number, role: string): Value | undefined => {
    const value = constantOf(args[index]);
    if (value && value.kind !== STRING) throw refuse(role, value, 'it must be a string with no language');
    return value;
  };

  const flagsIndex = isReplace ? 3 : 2;
  const flags = args[flagsIndex] ? stringAt(flagsIndex, 'flags') : stringOf('');
  if (flags && !areValidFlags(flags.text)) throw refuse('flags', flags, 'there are only s, m, i, x and q');
  const text = stringAt(1, 'pattern');
  const replacement = isReplace ? stringAt(2, 'replacement') : undefined;
  // Flags that come from the data could be q, with which any pattern and any replacement are valid.
  if (!flags) return;
  if (text) {
    const pattern = patternOf(text.text, flags.text);
    if (typeof pattern === 'string') throw refuse('pattern', text, pattern);
    if (isReplace && pattern.matchesEmpty) throw refuse('pattern', text, 'it matches the empty string');
  }
  if (replacement && !flags.text.includes('q') && !parseReplacement(replacement.text))
    throw refuse('replacement', replacement, 'a $ needs a digit after it, and a \\ needs a $ or a \\');
}

/** With no repetition, group or class, a short pattern takes no longer than a search for its words does. */
export function mayRunForEver(name: string, [, pattern]: Expression[]): boolean {
  if (name !== 'regex' && name !== 'replace') return false;
  return pattern?.kind !== 'term' || !/^"[^*+?{([\\]{0,64}"$/.test(pattern.key);
}

/** The grammar has checked how many arguments SPARQL's own functions have. */
export function checkCall(name: string, args: Expression[]): void {
  if (!isKnownFunction(name)) {
    throw new FarlaneError('UNSUPPORTED', `the function ${shown(name)} is unknown`, {
      hint: 'There are the functions of SPARQL 1.1, and casts to the XSD types of strings, booleans, numbers, dates and durations.',
    });
  }
  if (name.startsWith('<') && name.endsWith('>') && args.length !== 1)
    throw new FarlaneError('INVALID_ARGUMENT', `the cast ${name} takes one argument, and not ${args.length}`);
  if (name === 'regex' || name === 'replace') checkMatching(name, args);
}
