import { TableBuilder, type Table } from '../model/table.js';
import type { Step, WorkMeter } from './explore.js';
import { recordsOf } from './own-records.js';
import { Side, type Partition } from './partition.js';
import { listOf, lowerBound } from './records.js';

const isPlain = ({ predicate, graph, scans, to }: Step): boolean => predicate > 0 && graph > 0 && !scans && to < 0;

const opposite = (side: Side): Side => (side === Side.out ? Side.in : Side.out);
const turned = (step: Step): Step => ({ ...step, side: opposite(step.side), from: step.to, to: step.from });

/**
 * Finds the step that closes a cycle, such as a triangle: the step at `at` reaches a variable, and the next only checks
 * it against an earlier one. It gives that next step, turned to leave from the new variable. The steps from `start` to
 * `at` run together, and `isGiven` says whether a column is bound before them.
 */
export function closingStepOf(
  steps: readonly (Step | undefined)[],
  start: number,
  at: number,
  isGiven: (column: number) => boolean,
): Step | undefined {
  const [extending, next] = [steps[at]!, steps[at + 1]];
  const closing = next?.to === extending.to ? turned(next) : next;
  if (closing?.from !== extending.to || closing.to === extending.to || !isPlain(extending) || !isPlain(closing))
    return undefined;
  const isReached = steps.slice(start, at + 1).some((step) => step!.from === closing.to || step!.to === closing.to);
  return isReached || isGiven(~closing.to) ? closing : undefined;
}

/**
 * Gives what the two steps would, without the rows between them, of which there can be quadratically many: each of the two
 * sorted lists skips ahead to the other's next id. `extending.to` must be unbound, and `closing.to` bound. The first of
 * `counts` gains the rows that the first step would have given.
 */
export function* intersect(
  partition: Partition,
  extending: Step,
  closing: Step,
  { ids, width, rowCount }: Table,
  meter: WorkMeter,
  counts: number[],
): Generator<Table> {
  const near = recordsOf(partition, extending.side, extending.predicate, meter);
  const far = recordsOf(partition, opposite(closing.side), closing.predicate, meter);
  const output = new TableBuilder(width, 16, meter);
  for (let offset = 0; offset < rowCount * width; offset += width) {
    const from = extending.from < 0 ? ids[offset + ~extending.from]! : extending.from;
    const [nearStart, nearEnd] = listOf(near, from, extending.predicate, extending.graph);
    const [farStart, farEnd] = listOf(far, ids[offset + ~closing.to]!, closing.predicate, closing.graph);
    counts[0]! += nearEnd - nearStart;
    meter.spend(2);
    for (let nearAt = nearStart, farAt = farStart; nearAt < nearEnd && farAt < farEnd;) {
      const [ours, theirs] = [near.words[nearAt]!, far.words[farAt]!];
      meter.spend(1);
      if (ours < theirs) nearAt = lowerBound(near.words, nearAt + 1, nearEnd, theirs);
      else if (theirs < ours) farAt = lowerBound(far.words, farAt + 1, farEnd, ours);
      else {
        const copy = output.copyRow(ids, offset);
        output.ids[copy + ~extending.to] = ours;
        counts[1]!++;
        nearAt++;
        farAt++;
        if (output.isFull) yield output.take();
      }
    }
  }
  if (output.rowCount > 0) yield output.take();
}
