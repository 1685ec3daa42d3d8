import type { Transport } from 'farlane';
import { pattern } from '../support/bytes.js';
import { ZONE_BYTES } from '../model/call-plan.js';

export const ZONE_COUNT = 2;
export const SCRATCH_BYTES = ZONE_COUNT * ZONE_BYTES;

/** One run of one process. It has an engine for each transport. */
export interface Member {
  id: number;
  addresses: [Transport, string][];
}

export const secretOf = (seed: number): string => `soak ${seed}`;

/** Each member has a region of its own at every other, so that it alone knows what that must hold. */
export const scratchName = (memberId: number): string => `scratch-${memberId}`;
export const initialScratch = (memberId: number): Buffer => pattern(SCRATCH_BYTES, memberId + 1);

/** A write notifies with `ask`. The owner answers with the checksum that the region had at that moment. */
export type Message = { kind: 'ask'; memberId: number; number: number } | Answer;

export interface Answer {
  kind: 'answer';
  memberId: number;
  number: number;
  checksum: number;
}
