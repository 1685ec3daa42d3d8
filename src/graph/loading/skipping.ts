import type { SkippedLines } from '../types.js';
import { causeOf } from './text.js';

const MAX_LISTED = 100;

export const SKIP_OPTION = 'pass skipBadLines or --skip-bad-lines';

/** `findLine` is called only for those that are listed. */
export function skipLine(
  skipped: SkippedLines,
  file: string,
  findLine: () => number | undefined,
  cause: unknown,
): void {
  if (skipped.count++ < MAX_LISTED) skipped.first.push({ file, line: findLine(), cause: causeOf(cause) });
}
