import { printable } from '../../core/index.js';
import { inChunks, type QueryPlan, type UpdateResult } from '../../graph/index.js';
import { printResult, printTable } from '../output.js';
import { formatQuantity } from '../units.js';

const forTerminal = (text: string): string => text.replace(/[^\t\r\n]+|\r(?!\n)/g, printable);

/** A pipe or a file gets the format exactly. It stops when the reader leaves, as `head` does. */
export async function printChunks(chunks: Iterable<string> | AsyncIterable<string>): Promise<void> {
  for await (const text of chunks) {
    const shown = process.stdout.isTTY ? forTerminal(text) : text;
    if (await new Promise((resolve) => process.stdout.write(shown, resolve))) return;
  }
}

function* joined(pieces: Iterable<string>): Generator<string> {
  for (const { text } of inChunks(pieces)) yield text;
}

export const printPieces = (pieces: Iterable<string>): Promise<void> => printChunks(joined(pieces));

export function printChange({ addedCount, deletedCount }: UpdateResult): void {
  printResult(`added ${formatQuantity(addedCount, 'quad')}, deleted ${formatQuantity(deletedCount, 'quad')}`);
}

export function printExplanation(root: QueryPlan): void {
  const lines = ({ operator, detail, estimatedRows, rows, ways, children }: QueryPlan, indent: string): string[][] => [
    [
      estimatedRows === undefined ? '' : String(Math.round(estimatedRows)),
      String(rows),
      `${indent}${operator} ${detail}${ways.length > 0 ? ` (${ways.join(', ')})` : ''}`,
    ],
    ...children.flatMap((child) => lines(child, `${indent}  `)),
  ];
  printTable([['estimated', 'rows', 'plan'], ...lines(root, '')]);
}
