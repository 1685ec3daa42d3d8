export const settings = { seed: Number(process.env.FARLANE_SEED ?? 1), numRuns: 300 };
