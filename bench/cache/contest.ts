import { KIB } from '#src/cli/units.js';
import type { Report, Series } from '../report.js';
import type { PagedValues } from './paged-load.js';

export type Operation = 'get' | 'put' | 'lookup';
export type ByOperation<Value> = Partial<Record<Operation, Value>>;
export type Contender = Map<Operation, Series>;

/** One contender after another, each with a series for each operation. */
export class Contest {
  readonly operations: Operation[];

  constructor(
    private readonly report: Report,
    private readonly values: PagedValues,
    readonly hasLookups: boolean,
  ) {
    this.operations = hasLookups ? ['get', 'put', 'lookup'] : ['get', 'put'];
  }

  /** `sample` gives keys a second. */
  add(
    owner: string,
    suffix: string,
    method: string,
    sample: () => Promise<ByOperation<number>>,
    operations = this.operations,
  ): Contender {
    const { report, values } = this;
    const unitOf = (operation: Operation): string =>
      operation === 'lookup' || values.valueBytes <= 4 * KIB ? 'keys/s' : 'GB/s';
    const all = new Map(
      operations.map((each) => [
        each,
        report.series({ label: `${owner} ${each}${suffix}`, unit: unitOf(each), method }),
      ]),
    );
    report.everyRound(async () => {
      const rates = await sample();
      for (const [operation, { unit, samples }] of all) {
        samples.push(rates[operation]! * (unit === 'GB/s' ? values.valueBytes / 1e9 : 1));
      }
    });
    return all;
  }

  compare(ours: Contender, reference?: Contender, targets?: ByOperation<number>): void {
    for (const [operation, series] of reference ?? []) {
      const atLeast = targets?.[operation];
      this.report.ratio(ours.get(operation)!, series, atLeast === undefined ? undefined : { atLeast });
    }
  }
}
