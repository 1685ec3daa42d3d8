import { requireAddon } from '../core/index.js';

export type { WaitOptions } from '../core/index.js';
export { FarlaneError, type ErrorCode } from '../core/index.js';
export { Client } from './client/client.js';
export type { ServerState } from './client/endpoint.js';
export type {
  Balancing,
  BreakerOptions,
  ClientOptions,
  MemberServers,
  Servers,
  ServiceOptions,
} from './client/options.js';
export { RpcError, Status } from './errors.js';
export type { RdmaMode } from './options.js';
export { loadProto, type Proto, type ProtoOptions } from './proto/load.js';
export type { MethodLimits } from './server/method-limits.js';
export type { ServerOptions } from './server/options.js';
export { implement, type Implementation } from './server/routes.js';
export { Server } from './server/server.js';
export type { ClientCallTrace, ServerCallTrace } from './tracing.js';
export type {
  Attachment,
  CallContext,
  CallOptions,
  ClientInterceptor,
  Compression,
  Fields,
  Handler,
  Handlers,
  LoadedService,
  Messages,
  MethodStats,
  OutgoingCall,
  Replies,
  Reply,
  RpcTransport,
  ServerInterceptor,
  ServerStats,
  ServiceClient,
  Stream,
  Trace,
} from './types.js';

requireAddon();
