// What the engine and its layers use of a cluster's metadata service.
export { Cluster, loadStore, type Answerer, type Lapse, type OpenStore } from './cluster.js';
export type { MetadataStatus } from './member-watch.js';
export { readLabels, type Labels, type Member } from './members.js';
export { readMetadata, type MetadataOption, type MetadataOptions, type MetadataSettings } from './options.js';
export { SILENCE_LIMIT_MS, type EngineRequests, type Entry, type MetadataStore } from './store.js';
export { parseMetadataUrl, urlToShow } from './url.js';
