import type { Settings } from './row.js';

export interface SeriesInfo {
  readonly label: string;
  readonly unit: string;
  /** How it is measured, in enough detail to judge whether a comparison is fair. */
  readonly method: string;
}

export interface Series extends SeriesInfo {
  readonly samples: number[];
}

export interface SeriesSummary extends Series {
  readonly median: number;
  readonly min: number;
  readonly max: number;
}

export interface Target {
  readonly atLeast?: number;
  readonly atMost?: number;
}

export interface Comparison {
  readonly label: string;
  readonly value: number;
  /** `x` for a ratio. */
  readonly unit: string;
  readonly target?: Target;
  readonly met?: boolean;
}

export interface Figures {
  readonly series: readonly SeriesSummary[];
  readonly comparisons: readonly Comparison[];
  readonly notes: readonly string[];
}

export function median(samples: readonly number[]): number {
  const sorted = samples.toSorted((first, second) => first - second);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)]! + sorted[Math.ceil(middle)]!) / 2;
}

/** A row says here what it measures, runs the rounds, and then says what to compare. */
export class Report {
  readonly #series: Series[] = [];
  readonly #steps: (() => Promise<unknown>)[] = [];
  readonly #comparisons: Comparison[] = [];
  readonly #notes = new Set<string>();

  constructor(readonly settings: Settings) {}

  /** A series whose samples the caller adds. */
  series(info: SeriesInfo): Series {
    const series = { ...info, samples: [] };
    this.#series.push(series);
    return series;
  }

  everyRound(step: () => Promise<unknown>): void {
    this.#steps.push(step);
  }

  /** A series that gains one sample in each round. */
  measure(info: SeriesInfo, sample: () => Promise<number>): Series {
    const series = this.series(info);
    this.everyRound(async () => series.samples.push(await sample()));
    return series;
  }

  /** A round that does not count, for rows whose first step would pay for memory that all the later ones reuse. */
  async warmUp(): Promise<void> {
    for (const step of this.#steps) await step();
    for (const { samples } of this.#series) samples.length = 0;
  }

  /** Every other round runs backwards, so that a drift in the host's speed favours nobody. */
  async runRounds(): Promise<void> {
    for (let round = 0; round < this.settings.rounds; round++) {
      for (const step of round % 2 === 0 ? this.#steps : this.#steps.toReversed()) await step();
    }
  }

  ratio(ours: Series, reference: Series, target?: Target): void {
    this.judge(`${ours.label} / ${reference.label}`, median(ours.samples) / median(reference.samples), 'x', target);
  }

  judge(label: string, value: number, unit: string, target?: Target): void {
    if (!Number.isFinite(value)) throw new Error(`${label} came out as ${value}`);
    const met = target && value >= (target.atLeast ?? -Infinity) && value <= (target.atMost ?? Infinity);
    this.#comparisons.push({ label, value, unit, target, met });
  }

  note(text: string): void {
    this.#notes.add(text);
  }

  figures(): Figures {
    const series = this.#series.map((each) => ({
      ...each,
      median: median(each.samples),
      min: Math.min(...each.samples),
      max: Math.max(...each.samples),
    }));
    return { series, comparisons: this.#comparisons, notes: [...this.#notes] };
  }
}
