// The requests between the agents at the two ends of a transfer. docs/wire-format.md describes them.
import * as v from 'valibot';
import { listUpTo, whole } from '../../core/index.js';

export const SERVICE_NAME = 'transfers';
/** So that their list fits in one reply. */
export const MAX_REGISTRATIONS = 32_768;
/** So that their list fits in one request. */
export const MAX_STAGED_PIECES = 65_536;
/** A piece's offset in the initiator's slot, its address at the owner and its length, as three doubles. */
export const PIECE_BYTES = 24;

const token = v.pipe(v.string(), v.maxLength(256));
const bytes = v.custom<Uint8Array>((value) => value instanceof Uint8Array);
const nothing = v.object({});
const registration = v.object({
  id: whole(),
  address: whole(),
  length: whole(),
  isReadOnly: v.optional(v.boolean()),
  token: v.optional(token),
});

export const schemas = {
  list: [nothing, v.object({ registrations: listUpTo(MAX_REGISTRATIONS, registration) })],
  /** To those that have had the list, once something has left it. */
  forget: [nothing, nothing],
  /** The initiator has freed that slot, whose memory lasts for as long as the owner maps it. */
  drop: [v.object({ token }), nothing],
  /** With no token of a slot, the bytes of a write follow the pieces, and those of a read come with the reply. */
  stage: [
    v.object({
      isWrite: v.boolean(),
      version: whole(),
      count: whole(MAX_STAGED_PIECES),
      token: v.optional(token),
      bytes,
    }),
    v.object({ bytes: v.optional(bytes) }),
  ],
} as const;

export type Schemas = typeof schemas;
