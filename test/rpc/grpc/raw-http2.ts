// A client of HTTP/2 that knows nothing of gRPC, and reads only when it is told to.
import { connect, type ClientHttp2Session, type IncomingHttpHeaders, type OutgoingHttpHeaders } from 'node:http2';
import type { TestContext } from 'node:test';

export function envelope(message: Buffer, flags = 0, byteLength = message.length): Buffer {
  const prefix = Buffer.from([flags, 0, 0, 0, 0]);
  prefix.writeUInt32BE(byteLength, 1);
  return Buffer.concat([prefix, message]);
}

export function open(t: TestContext, address: string, ca?: string): ClientHttp2Session {
  const session = connect(`${ca ? 'https' : 'http'}://${address}`, { ca, maxSessionMemory: 1024 }).on(
    'error',
    () => {},
  );
  t.after(() => session.destroy());
  return session;
}

export function begin(session: ClientHttp2Session, method: string, headers: OutgoingHttpHeaders = {}) {
  const own = { ':method': 'POST', ':path': `/notes.v1.Notes/${method}`, 'content-type': 'application/grpc' };
  return session.request({ ...own, ...headers }, { endStream: false }).on('error', () => {});
}

export async function call(
  session: ClientHttp2Session,
  method: string,
  body: Buffer | string,
  own?: OutgoingHttpHeaders,
) {
  const stream = begin(session, method, own).end(body);
  const headers: IncomingHttpHeaders = {};
  const trailers: IncomingHttpHeaders = {};
  stream
    .on('response', (more) => void Object.assign(headers, more))
    .on('trailers', (more) => void Object.assign(trailers, more));
  const reply = Buffer.concat(await stream.toArray());
  const all = { ...headers, ...trailers };
  const text = decodeURIComponent(String(all['grpc-message']));
  return { headers, trailers, reply, code: Number(all['grpc-status']), text, httpStatus: Number(all[':status']) };
}
