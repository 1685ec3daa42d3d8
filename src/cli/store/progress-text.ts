import type { Progress as StoreProgress } from '../../store/index.js';
import type { Progress } from '../progress.js';
import { formatQuantity, formatSize, formatThroughput, formatTimeLeft } from '../units.js';

/** The rate is that of the last few seconds, so that it follows holders that come and go. */
const WINDOW_MS = 5000;
const SHORTEST_WINDOW_MS = 200;

/** Turns a store's reports into a line with the rate and the time left. */
export class ProgressText {
  #samples: (StoreProgress & { atMs: number })[] = [];

  next(progress: StoreProgress, atMs: number): string {
    const { phase, doneBytes, totalBytes, holderCount } = progress;
    const last = this.#samples.at(-1);
    // A phase may run twice in a row, on other files or for a later version.
    if (last?.phase !== phase || last.totalBytes !== totalBytes || last.doneBytes > doneBytes) this.#samples = [];
    const samples = this.#samples;
    samples.push({ ...progress, atMs });
    while (samples.length > 2 && atMs - samples[1]!.atMs >= WINDOW_MS) samples.shift();

    const parts = [`${phase} ${formatSize(doneBytes)}/${formatSize(totalBytes)}`];
    const elapsedMs = atMs - samples[0]!.atMs;
    if (elapsedMs >= SHORTEST_WINDOW_MS) {
      const bytesPerSecond = ((doneBytes - samples[0]!.doneBytes) / elapsedMs) * 1000;
      parts.push(formatThroughput(bytesPerSecond));
      if (bytesPerSecond > 0) parts.push(`${formatTimeLeft((totalBytes - doneBytes) / bytesPerSecond)} left`);
    }
    if (phase === 'fetching') parts.push(formatQuantity(holderCount, 'holder'));
    return parts.join(', ');
  }
}

/** An `onProgress` that draws on the bar. There is none off a terminal. */
export function drawOn(bar: Progress): ((progress: StoreProgress) => void) | undefined {
  if (!bar.isShown) return undefined;
  const text = new ProgressText();
  return (progress) =>
    bar.show(
      text.next(progress, performance.now()),
      progress.totalBytes ? progress.doneBytes / progress.totalBytes : 1,
    );
}

/** The same for reading or writing a file of tensors. */
export function drawFileWork(bar: Progress, verb: string): (doneBytes: number, totalBytes: number) => void {
  return (doneBytes, totalBytes) =>
    bar.show(`${verb} ${formatSize(doneBytes)}/${formatSize(totalBytes)}`, doneBytes / totalBytes);
}
