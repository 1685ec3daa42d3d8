// What users get, and what the command may use besides.
export * from './public.js';
export { rpcLimits } from './limits.js';
export { shortList } from './proto/load.js';
export { compressions } from './types.js';
export { readJson, writeJson } from './wire/json.js';

/** Loaded on demand, since it brings HTTP/2 and Connect with it. */
export const importGrpcClient = (): Promise<typeof import('./client/reflection.js')> =>
  import('./client/reflection.js');
