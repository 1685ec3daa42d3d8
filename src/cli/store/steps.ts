import { InvalidArgumentError, Option } from 'commander';
import { storeLimits, type Checkpoint } from '../../store/index.js';
import { countValue } from '../options.js';
import { printJson, printResult } from '../output.js';
import { formatQuantity } from '../units.js';

export interface StepFlags {
  readonly step?: number;
  readonly minStep?: number;
}

/** Undefined if it is no step. */
export const parseStep = (text: string): number | undefined =>
  /^\d+$/.test(text) && Number.isSafeInteger(Number(text)) ? Number(text) : undefined;

function stepValue(text: string): number {
  const step = parseStep(text);
  if (step === undefined) throw new InvalidArgumentError('Give a whole number, such as 0 or 1200.');
  return step;
}

export const stepOption = (description: string): Option => new Option('--step <n>', description).argParser(stepValue);

export const minStepOption = (): Option =>
  new Option('--min-step <n>', 'wait until the latest version has this step or a higher one')
    .argParser(stepValue)
    .conflicts('step');

export const replicasValue = countValue(storeLimits.workers);

export const titleOf = ({ name, step }: Checkpoint): string => (step === undefined ? name : `${name} at step ${step}`);

export function waitingText({ step, minStep }: StepFlags): string {
  const wanted = step ?? minStep;
  return `waiting for ${wanted === undefined ? 'it' : `step ${wanted}`} to be published`;
}

export function printReplicas(counted: Checkpoint & { replicaCount: number }, { json }: { json?: boolean }): void {
  if (json) printJson(counted);
  else printResult(`${titleOf(counted)} has ${formatQuantity(counted.replicaCount, 'replica')}`);
}
