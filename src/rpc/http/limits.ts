/** What bounds a client that speaks HTTP. docs/limits.md says what happens past each. */
export const httpLimits = {
  headBytes: 16 * 1024,
  /** For a request's head, counted from the connection's first bytes or the last reply. */
  headMs: 10_000,
  /** For a whole body to arrive, and for a whole reply to be taken. */
  bodyMs: 60_000,
  /** Requests that a connection has sent ahead of their turn. */
  waitingRequests: 64,
};
