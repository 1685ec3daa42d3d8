// What users get, and what the layers above may use besides.
export * from './public.js';
export * from './internals.js';
export { askHandler, Service, ServiceClient, type Handlers } from './service.js';
export { prepareTrials, type PeerTrials, type RdmaTrials } from './trials.js';
