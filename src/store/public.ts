export type { WaitOptions } from '../core/index.js';
export { FarlaneError, type ErrorCode } from '../core/index.js';
export { FetchError } from './holds.js';
export { Store } from './store.js';
export type {
  Buffers,
  Checkpoint,
  Contents,
  Fetched,
  FetchOptions,
  FetchTensorsOptions,
  FindOptions,
  Holds,
  ListTensorsOptions,
  Part,
  PartNumber,
  Progress,
  PublishOptions,
  PullOptions,
  Receipt,
  SeedOptions,
  Slice,
  Tensor,
  TensorData,
  TensorDescription,
  VersionOptions,
  WaitForOptions,
  WaitForReplicasOptions,
  WantedTensor,
} from './types.js';
