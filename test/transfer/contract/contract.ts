import fc from 'fast-check';
import type { Rig } from '../../support/rig.js';

export interface Scale {
  /** Far more than fits in one slice, frame or pool buffer. */
  largeBytes: number;
  /** How many pages, calls or notifications are "many". */
  manyCount: number;
  propertyRuns: number;
}

/** What each part of the contract is given. */
export interface Contract {
  scale: Scale;
  test: (name: string, body: (rig: Rig) => Promise<void>) => void;
}

const seed = Number(process.env.FARLANE_SEED ?? 1);

export function forAll<Input>(
  { propertyRuns }: Scale,
  inputs: fc.Arbitrary<Input>,
  check: (input: Input) => Promise<void>,
): Promise<void> {
  // A failed run leaves the memory unlike its model, so shrinking would mislead.
  return fc.assert(fc.asyncProperty(inputs, check), { seed, numRuns: propertyRuns, endOnFailure: true });
}
