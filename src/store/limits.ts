const MiB = 2 ** 20;

/** The stated limits of a checkpoint. docs/limits.md lists them. */
export const storeLimits = {
  nameLength: 200,
  /** Files and folders together. */
  entries: 1_000_000,
  pathBytes: 1024,
  minShardBytes: 1024,
  maxShardBytes: 4 * MiB,
  shards: 2 ** 22,
  /** In one file, or in one call. */
  tensors: 1_000_000,
  dimensions: 32,
  parts: 1024,
  /** That are counted for one version. */
  workers: 100_000,
  keptSteps: 64,
  manifestBytes: 256 * MiB,
} as const;

/** The most that moves, or is hashed, in one step. */
export const BATCH_BYTES = 8 * MiB;
/** The same where the shards lie in memory on both sides, and so need no slot. */
export const MEMORY_BATCH_BYTES = 64 * MiB;
/** Each batch costs several requests and turns of other threads, so small shards need many to a batch. */
export const BATCH_SHARDS = 1024;
/** The files of a batch are opened one after another. */
export const BATCH_FILES = 256;

/** Inside the folder of a pull, this holds the files that are not whole yet. */
export const WORK_FOLDER = '.farlane-partial';
/** Beside it, this says what pulls have brought, and what was published from the folder. */
export const RECORD_FILE = '.farlane-record';
/** A pull puts this into a folder for a moment, to see that it can. */
export const PROBE_FILE = '.farlane-probe';
/** They are no part of any checkpoint. */
export const RESERVED_NAMES: ReadonlySet<string> = new Set([WORK_FOLDER, RECORD_FILE, PROBE_FILE]);
