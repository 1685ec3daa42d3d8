// How gRPC, gRPC-Web and Connect differ, in the terms of Connect's library.
import type { IncomingHttpHeaders } from 'node:http';
import type { ConnectError } from '@connectrpc/connect';
import { encodeEnvelope } from '@connectrpc/connect/protocol';
import * as connect from '@connectrpc/connect/protocol-connect';
import * as grpc from '@connectrpc/connect/protocol-grpc';
import * as web from '@connectrpc/connect/protocol-grpc-web';

export type Metadata = Record<string, string>;

/** How a call's outcome is told. */
export interface Ending {
  readonly body?: Uint8Array;
  readonly trailers?: Metadata;
}

export interface Protocol {
  readonly name: 'grpc' | 'grpc-web' | 'connect';
  readonly timeoutHeader: string;
  readonly encodingHeader: string;
  readonly acceptHeader: string;
  readonly parseTimeout: typeof grpc.parseTimeout;
  /** Connect's unary calls have none, and no envelopes: the body is the message, and the HTTP status tells the outcome. */
  readonly endingOf?: (error: ConnectError | undefined, trailers: Metadata) => Ending;
}

/** A protocol, and the form of the messages. */
export interface Format {
  readonly protocol: Protocol;
  readonly isBinary: boolean;
  /** Of the response. */
  readonly contentType: string;
  /** Of a Connect call that is made with GET. */
  readonly query?: URLSearchParams;
}

const grpcHeaders = {
  timeoutHeader: grpc.headerTimeout.toLowerCase(),
  encodingHeader: grpc.headerEncoding.toLowerCase(),
  acceptHeader: grpc.headerAcceptEncoding.toLowerCase(),
  parseTimeout: grpc.parseTimeout,
};

const grpcProtocol: Protocol = {
  name: 'grpc',
  ...grpcHeaders,
  endingOf(error, trailers) {
    // A `Headers` object would cost a small call a good part of its time.
    if (!error) return { trailers: { ...trailers, 'grpc-status': grpc.grpcStatusOk } };
    const status = Object.fromEntries(grpc.setTrailerStatus(new Headers(trailers), error));
    // The library also escapes punctuation, which grpc-js would leave so.
    return { trailers: { ...status, 'grpc-message': encodeURI(error.rawMessage) } };
  },
};

const webProtocol: Protocol = {
  name: 'grpc-web',
  ...grpcHeaders,
  endingOf: (error, trailers) => ({
    body: encodeEnvelope(web.trailerFlag, web.trailerSerialize(web.setTrailerStatus(new Headers(trailers), error))),
  }),
};

const connectUnary: Protocol = {
  name: 'connect',
  timeoutHeader: connect.headerTimeout.toLowerCase(),
  encodingHeader: connect.headerUnaryEncoding.toLowerCase(),
  acceptHeader: connect.headerUnaryAcceptEncoding.toLowerCase(),
  parseTimeout: connect.parseTimeout,
};

const endOfStream = connect.createEndStreamSerialization(undefined);

const connectStreaming: Protocol = {
  ...connectUnary,
  encodingHeader: connect.headerStreamEncoding.toLowerCase(),
  acceptHeader: connect.headerStreamAcceptEncoding.toLowerCase(),
  endingOf: (error, trailers) => ({
    body: encodeEnvelope(connect.endStreamFlag, endOfStream.serialize({ metadata: new Headers(trailers), error })),
  }),
};

function formatOfQuery(url: string): Format | undefined {
  const query = new URLSearchParams(/\?(.*)/.exec(url)?.[1]);
  const contentType = `application/${query.get('encoding')}`;
  const type = connect.parseContentType(contentType);
  if (!type || type.stream || !query.has('message')) return undefined;
  const isBinary = type.binary;
  const { contentTypeUnaryProto, contentTypeUnaryJson } = connect;
  return {
    protocol: connectUnary,
    isBinary,
    contentType: isBinary ? contentTypeUnaryProto : contentTypeUnaryJson,
    query,
  };
}

/** Undefined for any other request. Only a header tells Connect's unary calls from brpc's calls over HTTP. */
export function formatOf(verb: string, url: string, headers: IncomingHttpHeaders): Format | undefined {
  if (verb !== 'POST') return verb === 'GET' ? formatOfQuery(url) : undefined;
  const contentType = headers['content-type'] ?? '';
  const grpcType = grpc.parseContentType(contentType);
  if (grpcType) return { protocol: grpcProtocol, isBinary: grpcType.binary, contentType };
  const webType = web.parseContentType(contentType);
  if (webType) return webType.text ? undefined : { protocol: webProtocol, isBinary: webType.binary, contentType };
  const type = connect.parseContentType(contentType);
  if (!type || (!type.stream && headers['connect-protocol-version'] === undefined)) return undefined;
  return { protocol: type.stream ? connectStreaming : connectUnary, isBinary: type.binary, contentType };
}
