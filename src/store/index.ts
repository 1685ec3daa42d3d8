// What users get, and what the layers above may use besides.
export * from './public.js';
export { storeLimits } from './limits.js';
export { bytesOfShape, shapeOfSlice } from './manifest/boxes.js';
export { TensorFile, writeTensorFile } from './tensors/tensor-file.js';
