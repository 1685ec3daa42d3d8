// SPARQL's operators, functions, casts and aggregates. Worker threads load this too, so it imports no parser.
export { type Aggregate, createAggregate } from './aggregates.js';
export { compareForOrder } from './compare.js';
export { compileExpression, type Evaluate } from './compile.js';
export { type EqualityKey, keysToSeek, keysToStore } from './equality-keys.js';
export type { Environment } from './environment.js';
export { bytesOfValue, detached, keyOfValue, truthOf, type Value, VALUE_BYTES, valueOfKey } from './value.js';
