// What users get, and what the command may use besides.
export * from './public.js';
export { rpcLimits } from './limits.js';
export { shortList } from './proto/load.js';
export { compressions } from './types.js';
export { readJson, writeJson } from './wire/json.js';
