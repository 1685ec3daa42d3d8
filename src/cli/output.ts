// Text that a peer chose can reach any message, so everything that a command prints passes through here.
import { printable } from '../core/index.js';

/** One line of results, on standard output. */
export function printResult(line = ''): void {
  process.stdout.write(`${printable(line)}\n`);
}

/** One line of progress, advice or error, on standard error. */
export function printNote(line: string): void {
  process.stderr.write(`${printable(line)}\n`);
}

/** A line of results that gives way to the JSON: with --json it goes to standard error. */
export function printBesideJson(line: string, { json }: { readonly json?: boolean }): void {
  (json ? printNote : printResult)(line);
}

/** One line of JSON. The escapes of `printable` are also JSON's, so a parser gets the original text. */
export function printJson(value: unknown): void {
  printResult(JSON.stringify(value));
}

/** Aligns columns. The last cell of a row may run on past its column. */
export function printTable(rows: readonly (readonly string[])[]): void {
  const safeRows = rows.map((row) => row.map(printable));
  const widths: number[] = [];
  for (const row of safeRows) {
    row.slice(0, -1).forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, cell.length)));
  }
  for (const row of safeRows) {
    const cells = row.map((cell, column) => cell.padEnd(widths[column] ?? 0));
    printResult(cells.join('  ').trimEnd());
  }
}

/** Makes warnings as safe as the rest, and lets a reader such as `head` leave early. */
export function takeOverOutput(): void {
  process.removeAllListeners('warning').on('warning', (warning: Error & { detail?: string }) => {
    // Node 22.12 warns of `require` for ES modules, which is nothing that a user can change.
    if (warning.name === 'ExperimentalWarning') return;
    printNote(`warning: ${warning.message}`);
    if (warning.detail) printNote(`hint: ${warning.detail}`);
  });
  for (const stream of [process.stdout, process.stderr]) {
    stream.on('error', (error: NodeJS.ErrnoException) => {
      if (error.code === 'EPIPE') return;
      if (stream === process.stdout) printNote(`error: the output is cut short: ${error.message}`);
      process.exit(1);
    });
  }
}
