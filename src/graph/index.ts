// What users get, and what the command may use besides.
export * from './public.js';
export { formatsFor, inChunks, writeResult, type ResultFormat } from './formats/index.js';
export { readServerSettings, readToken } from './protocol/options.js';
export { dataFormats } from './types.js';
