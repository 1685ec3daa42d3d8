const MiB = 2 ** 20;

/** The stated limits of clients and servers. docs/limits.md says what happens past each. */
export const rpcLimits = {
  /** The default of `maxFrameBytes`, as in brpc. */
  frameBytes: 64 * MiB,
  largestFrameBytes: 2047 * MiB,
  metaBytes: MiB,
  connections: 16_384,
  /** A server reads no more from a connection past any of these three. */
  callsPerConnection: 4096,
  requestBytesPerConnection: 256 * MiB,
  unsentReplyBytes: 16 * MiB,
  /** Of what a client has copied and not yet sent. */
  unsentCallBytes: 64 * MiB,
  streamsPerCall: 64,
  streamsPerConnection: 4096,
  streamWindowBytes: 2 * MiB,
  /** Of all the streams of a connection, which is not read past this until the program has taken some. */
  unreadStreamBytes: 64 * MiB,
  servers: 10_000,
  /** For connecting, and for a new connection's first bytes. */
  handshakeMs: 10_000,
  /** For a server's `authenticate`, during which its connection is not read. */
  authenticateMs: 10_000,
} as const;
