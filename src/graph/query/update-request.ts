// Cuts an update request into its operations. Only those that are not data need the parser of queries, which is loaded for them.
import { FarlaneError, messageOf } from '../../core/index.js';
import { checkCount, queryLimits, updateLimits } from '../limits.js';
import { QueryMemory, withWorkingBytes, type MemoryLimits } from '../memory.js';
import { halfCharacter } from '../model/terms.js';
import type { Guard } from './plan-cache.js';
import type { QuerySource } from './plan.js';
import { operationLengthOf, plainTextOf } from './text.js';
import { DataReader } from './update-data.js';
import type { DataOperation, UpdateOperation, UpdatePlan } from './update-plan.js';
import { UpdateTokens } from './update-tokens.js';

const OPERATION_BYTES = 256;
/** So many characters of terms are read in about a millisecond. */
const QUICK_CHARACTERS = 2 ** 16;

const checkSize = (what: string, count: number, limit: number): void =>
  checkCount(what, count, limit, 'Send it in parts, or load its data from a file.');

export const checkUpdateLength = (text: string): void => checkSize('characters', text.length, updateLimits.characters);

function readText(text: string): string {
  try {
    const plain = plainTextOf(text);
    if (halfCharacter.test(plain)) throw new Error('it holds half of a surrogate pair');
    return plain;
  } catch (error) {
    throw new FarlaneError('SYNTAX_ERROR', `the update is not valid SPARQL: ${messageOf(error)}`);
  }
}

/** Gives the next operation, or its text if it is not data, or nothing at the end. */
function readOperation(tokens: UpdateTokens, data: DataReader, maxLength: number): DataOperation | string | undefined {
  tokens.readPrologue();
  if (tokens.peek() === undefined) return undefined;
  const start = tokens.at;
  const verb = tokens.take(/INSERT|DELETE/iy)?.toLowerCase() as 'insert' | 'delete' | undefined;
  if (verb && tokens.take(/DATA/iy)) return data.read(`${verb} data`);
  tokens.at = start;
  const rest = tokens.text.slice(start, start + maxLength + 1);
  return rest.slice(0, operationLengthOf(rest) || 1);
}

/** On this thread. `giveUp`, if given, is called as soon as the request proves to be more than a little data. */
export async function planUpdateHere(
  { text, baseIri, dataset }: QuerySource,
  limits: MemoryLimits,
  guard: Guard = (work) => work(),
  giveUp?: () => never,
): Promise<UpdatePlan> {
  using memory = new QueryMemory(withWorkingBytes(limits));
  const tokens = new UpdateTokens(readText(text), baseIri, memory);
  let [termCharacters, otherCharacters, byteLength] = [0, 0, 0];
  const data = new DataReader(tokens, memory, (count) => {
    if ((termCharacters += count) > QUICK_CHARACTERS) giveUp?.();
    checkSize('characters in its terms, written out', termCharacters, updateLimits.termCharacters);
  });
  const operations: UpdateOperation[] = [];
  for (let next; (next = guard(() => readOperation(tokens, data, queryLimits.characters - otherCharacters)));) {
    const last = operations.at(-1);
    if (typeof next === 'string') {
      giveUp?.();
      checkSize('characters besides its data', (otherCharacters += next.length), queryLimits.characters);
      const { planOperation } = await import('./update-operation.js');
      const source = { text: next, line: tokens.line, ...tokens.prologue, dataset };
      const planned = guard(() => planOperation(source, memory));
      operations.push(planned.operation);
      byteLength += planned.byteLength;
      tokens.at += next.length;
    } else if (last?.type === next.type) last.end = next.end;
    else operations.push(next);
    checkSize('operations', operations.length, updateLimits.operations);
    if (!tokens.accept(';') && tokens.peek() !== undefined) throw tokens.expected('";" or the end');
  }
  byteLength += OPERATION_BYTES * operations.length;
  return { operations, terms: data.terms.used, quads: data.quads.used, byteLength };
}
