import type * as RDF from '@rdfjs/types';
import { checkCount, queryLimits } from '../limits.js';
import { keyOf } from '../model/terms.js';
import type { Slot } from './plan.js';

const SHOWN_LENGTH = 1000;

/** For explaining. */
export function textOf(term: RDF.Term): string {
  const text = term.termType === 'Variable' ? `?${term.value}` : keyOf(term);
  return text.length > SHOWN_LENGTH ? `${text.slice(0, SHOWN_LENGTH)}…` : text;
}

/** Gives a query's variables their columns, and its terms their places among the constants. */
export class Names {
  width = 0;
  readonly #columns = new Map<string, number>();
  readonly #names = new Map<number, string>();
  readonly #constants = new Map<string, number>();

  get constants(): string[] {
    return [...this.#constants.keys()];
  }

  /** One that no variable has. */
  newColumn(): number {
    checkCount('variables', this.width + 1, queryLimits.variables);
    return this.width++;
  }

  columnOf({ value }: Pick<RDF.Variable, 'value'>): number {
    if (!this.#columns.has(value)) {
      this.#names.set(this.width, value);
      this.#columns.set(value, this.newColumn());
    }
    return this.#columns.get(value)!;
  }

  nameOf(column: number): string {
    return `?${this.#names.get(column)!.slice(0, SHOWN_LENGTH)}`;
  }

  columnsAmong(variables: ReadonlySet<string>): number[] {
    return [...this.#columns].filter(([name]) => variables.has(name)).map(([, column]) => column);
  }

  constantOf(key: string): Slot {
    if (!this.#constants.has(key)) this.#constants.set(key, this.#constants.size);
    return this.#constants.get(key)!;
  }

  textOfConstant(slot: Slot): string {
    return this.constants[slot]!.slice(0, SHOWN_LENGTH);
  }

  slotOf(term: RDF.Term): Slot {
    return term.termType === 'Variable' ? ~this.columnOf(term) : this.constantOf(keyOf(term));
  }
}

/** The variables that a syntax tree names. The algebra adds others, for blank nodes and the middles of paths. */
export function variablesIn(node: { subType?: string; value?: unknown }, found = new Set<string>()): Set<string> {
  if (node.subType === 'variable') return found.add(node.value as string);
  for (const child of Object.values(node)) if (child && typeof child === 'object') variablesIn(child, found);
  return found;
}
