const MiB = 2 ** 20;

/** The stated limits of a cache. docs/limits.md says what happens past each. */
export const limits = {
  nameLength: 200,
  keyBytes: 4096,
  valueBytes: 2048 * MiB,
  piecesPerValue: 2 ** 16,
  replicas: 8,
  /** A holder's index may take an eighth of what it lends, and at least this. */
  leastIndexBytes: 256 * MiB,
  keysPerHolder: 2 ** 28,
} as const;

/** A call is cut into batches of at most this much, which keeps a request small and a holder's pauses short. */
export const BATCH = { keys: 1024, keyBytes: MiB, pieces: 2 ** 13 } as const;

/** Keeps a packet under the limit of a request. */
export const MAX_PACKET_NUMBERS = 300_000;

/** A peer whose event loop says nothing for this long, while something waits for it, counts as stopped. */
export const SILENCE_LIMIT_MS = 1000;

/** More requests wait at the writer. Thousands at once would keep a holder from answering, and it would count as stopped. */
export const PUTS_PER_HOLDER = 256;

/** An entry keeps the id of its put in what is left of the word that has its count of replicas. */
export const PUT_ID_BITS = 28;
