import { requireAddon } from '../core/index.js';

export type { WaitOptions } from '../core/index.js';
export { FarlaneError, type ErrorCode } from '../core/index.js';
export { TransferError, type TransferFailure, type TransferItem } from './calls/batch.js';
export { Engine, type MembersOptions, type Notification, type WatchMembersOptions } from './engine.js';
export type { AddedLabels, AddLabelsOptions } from './labels.js';
export type { Labels, Lapse, Member, MetadataOptions, MetadataStatus } from '../metadata/index.js';
export type { MooncakeOptions } from './mooncake/settings.js';
export type { EngineOptions } from './options.js';
export type { Peer } from './peer.js';
export type { Region, SharedRegion } from './region.js';
export type { DmabufSource, FileSource } from '../core/index.js';
export type { Grant, GrantOptions } from './grant.js';
export type { HandleOptions, RequestContext, RequestHandler, Subscription } from './handlers.js';
export type { RemoteRegion } from './remote-region.js';
export type { EngineStats, PathStats, PeerStats } from './stats.js';
export type {
  Access,
  CallOptions,
  ExposeOptions,
  LookupOptions,
  RangeListOptions,
  ReadOptions,
  ReadPagesOptions,
  Transport,
  WriteOptions,
  WritePagesOptions,
} from './types.js';

requireAddon();
