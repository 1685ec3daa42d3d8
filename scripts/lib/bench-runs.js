// Reads the files of `npm run bench -- --output FILE`.
import { readFileSync } from 'node:fs';

export function readJson(path) {
  const text = readFileSync(path, 'utf8');
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`${path} is not JSON: ${error.message}`, { cause: error });
  }
}

export function readRun(path) {
  const run = readJson(path);
  if (typeof run?.host !== 'string' || !Array.isArray(run.rows)) {
    throw new Error(`${path} does not hold the results of \`npm run bench\``);
  }
  return run;
}

/** The last measurement of a row, or else a sentence on why there is none. */
export function findRow(rows, name) {
  const tries = rows.filter((row) => row.name === name);
  const row = tries.findLast(({ skipped, failure }) => !skipped && !failure) ?? tries.at(-1);
  if (!row) return { problem: `${name} is in none of the files` };
  if (row.skipped) return { problem: `${name} was skipped: ${row.skipped}` };
  if (row.failure) return { problem: `${name} failed: ${row.failure}` };
  return { row };
}
