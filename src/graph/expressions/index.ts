// SPARQL's operators, functions, casts and aggregates. Worker threads load this too, so it imports no parser.
export { type Aggregate, createAggregate } from './aggregates.js';
export { Cell, Kind, TEXT_BYTES, YES } from './cells/cell.js';
export { compileForCells } from './cells/compile.js';
export { type EvaluateCell, leadOf, orderCells, truthOfCell } from './cells/operators.js';
export { compileExpression, type Evaluate } from './compile.js';
export { type EqualityKey, keysToSeek, keysToStore } from './equality-keys.js';
export type { Environment } from './environment.js';
export { keyOfValue, type Value, VALUE_BYTES, valueOfKey } from './value.js';
