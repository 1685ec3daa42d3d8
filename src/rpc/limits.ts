const MiB = 2 ** 20;

/** The stated limits of clients and servers. docs/limits.md says what happens past each. */
export const rpcLimits = {
  /** The default of `maxFrameBytes`, as in brpc. */
  frameBytes: 64 * MiB,
  largestFrameBytes: 2047 * MiB,
  metaBytes: MiB,
  /** The text of an error that is sent is cut to so many characters. */
  errorLength: 4000,
  connections: 16_384,
  /** A server starts no more of a connection's calls past any of these three. A client keeps within the first two. */
  callsPerConnection: 4096,
  requestBytesPerConnection: 256 * MiB,
  unsentReplyBytes: 16 * MiB,
  /** Calls that wait for their turn at a server. Their bytes are bounded like those of the running ones. */
  waitingCallsPerConnection: 16_384,
  /** Replies past this go to a file. Of the stated 64 MiB of memory, the rest is for short ones, which never do. */
  spillPastBytes: 56 * MiB,
  shortReplyBytes: 1024,
  spilledReplyBytes: 4096 * MiB,
  /** Of what a client has copied and not yet sent. */
  unsentCallBytes: 64 * MiB,
  streamsPerCall: 64,
  streamsPerConnection: 4096,
  streamWindowBytes: 2 * MiB,
  /** Of all the streams of a connection, closed ones too. Past this their writers wait. */
  unreadStreamBytes: 64 * MiB,
  servers: 10_000,
  /** For connecting, and for a new connection's first bytes. */
  handshakeMs: 10_000,
  /** For a server's `authenticate`, during which its connection is not read. */
  authenticateMs: 10_000,
} as const;

/** What bounds a client that speaks HTTP. docs/limits.md says what happens past each. */
export const httpLimits = {
  headBytes: 16 * 1024,
  /** For a request's head, counted from the connection's first bytes or the last reply. */
  headMs: 10_000,
  /** For a whole body to arrive, and for a whole reply to be taken. */
  bodyMs: 60_000,
  /** Requests that a connection has sent ahead of their turn. */
  waitingRequests: 64,
  /** Of one HTTP/2 connection. A client keeps further calls back. */
  streams: 1024,
  /** How far the client of an HTTP/2 stream may send ahead of its reader. */
  streamWindowBytes: 256 * 1024,
  /** A reply up to this size keeps no call from starting: the number of streams bounds those. */
  shortReplyBytes: 16 * 1024,
};
