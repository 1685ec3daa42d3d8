// What users get, and what the layers above may use besides.
export * from './public.js';
export { limits as cacheLimits } from './limits.js';
