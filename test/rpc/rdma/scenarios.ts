// What must hold between two Farlane ends on any card: the simulated one runs these, and so does Soft-RoCE.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test, type TestContext } from 'node:test';
import { Engine, type FarlaneError } from 'farlane';
import { Client, implement, Server, type ClientOptions, type Handlers, type ServerOptions } from 'farlane/rpc';
import { EchoService, echoServices } from '#src/cli/rpc/echo-server.js';
import { deferred } from '#src/core/async.js';
import { Notes } from '../../fixtures/rpc/notes_pb.js';
import { assertBytes, KiB, MiB, pattern } from '../../support/bytes.js';

export type Echo = NonNullable<Handlers<typeof EchoService>['echo']>;

export interface PairOptions {
  echo?: Echo;
  server?: Partial<ServerOptions>;
  client?: ClientOptions;
}

/** A server on device 0 and a client on device 1, which both require RDMA unless they are told otherwise. */
export async function startPair(context: TestContext, card: string, options: PairOptions = {}) {
  const services = options.echo ? [implement(EchoService, { echo: options.echo })] : echoServices;
  const server = await Server.start({ services, rdma: 'required', device: `${card}0`, ...options.server });
  context.after(() => server.close({ timeoutMs: 0 }));
  const client = await Client.connect(server.address, { rdma: 'required', device: `${card}1`, ...options.client });
  context.after(() => client.close({ timeoutMs: 0 }));
  return { server, client, echo: client.service(EchoService).echo };
}

export function declareScenarios(card: string): void {
  test('attachments of every size around a block and a window come back whole, and stay so', async (context) => {
    const { echo, server } = await startPair(context, card, { client: { calls: { checksum: true } } });
    const sizes = [0, 1, 1024, 4096, 4097, 8100, 8160, 8161, 20_000, 600_000, 1.5 * MiB];
    const replies = await Promise.all(
      sizes.map((size) => echo({ message: `${size}` }, { attachment: pattern(size, size) })),
    );
    replies.forEach(({ message, attachment, transport }, index) => {
      assert.deepEqual([message.message, transport], [`${sizes[index]}`, 'rdma']);
      assertBytes(attachment, pattern(sizes[index]!, sizes[index]!));
    });
    assert.deepEqual(
      server.stats().connections.map(({ transport }) => transport),
      ['rdma'],
    );
  });

  test('typed streams pass both ways through more than a window, and a cancel reaches the handler', async (context) => {
    const ended = deferred<string>();
    const service = implement(Notes, {
      async *chat(notes, { transport }) {
        for await (const { data } of notes) yield { data, noteText: transport };
      },
      *spread(_, { signal }) {
        try {
          for (;;) yield { data: pattern(KiB, 1) };
        } finally {
          ended.resolve((signal.reason as FarlaneError).code);
        }
      },
    });
    const ends = { streamWindowBytes: 64 * KiB };
    const { client } = await startPair(context, card, { server: { ...ends, services: [service] }, client: ends });
    const sent = [0, 1, 8160, 300_000, ...Array<number>(20).fill(10_000)].map((size, seed) => ({
      data: pattern(size, seed),
    }));
    let count = 0;
    for await (const { data, noteText } of client.service(Notes).chat(sent)) {
      assertBytes(data, sent[count++]!.data);
      assert.equal(noteText, 'rdma');
    }
    assert.equal(count, sent.length);
    const replies = client.service(Notes).spread({});
    await replies.next();
    await replies.return!();
    assert.equal(await ended.promise, 'CLOSED');
  });

  test('many small calls pass through several windows', async (context) => {
    const { echo } = await startPair(context, card);
    for (let index = 0; index < 300; index++)
      assert.equal((await echo({ message: `${index}` })).message.message, `${index}`);
  });

  test('a region is sent from, and a reply lands in one', async (context) => {
    const { echo } = await startPair(context, card);
    await using engine = await Engine.start({ transports: ['tcp'] });
    const shared = new Uint8Array(new SharedArrayBuffer(400 * KiB), 1001);
    const into = await engine.allocate(MiB);
    for (const region of [await engine.allocate(300 * KiB), await engine.register(shared)]) {
      for (const seed of [1, 2]) {
        region.view().set(pattern(region.byteLength, seed));
        const { attachment } = await echo({ message: '' }, { attachment: region.view(777), into });
        assertBytes(into.view(0, attachment.length), pattern(region.byteLength, seed).subarray(777));
      }
    }
  });

  test('a stream carries its messages both ways, in order', async (context) => {
    let echoed: Promise<void> | undefined;
    const { echo } = await startPair(context, card, {
      echo(request, call) {
        const [stream] = call.acceptStreams();
        echoed = (async () => {
          for await (const message of stream!) await stream!.write(message);
        })();
        return request;
      },
    });
    const stream = (await echo({ message: '' }, { streams: 1 })).streams[0]!;
    const messages = Array.from({ length: 20 }, (_, index) => pattern(1 + index ** 4, index));
    const written = Promise.all(messages.map((message) => stream.write(message)));
    for (const message of messages) assertBytes((await stream.read())!, message);
    await Promise.all([written, stream.close(), echoed]);
  });

  test("cancelling reaches the handler's signal, and the connection goes on", async (context) => {
    const [began, aborted] = [deferred(), deferred()];
    const { echo } = await startPair(context, card, {
      async echo(request, { signal }) {
        if (request.message !== 'wait') return request;
        began.resolve();
        await once(signal, 'abort');
        aborted.resolve();
        return request;
      },
    });
    const controller = new AbortController();
    const call = assert.rejects(echo({ message: 'wait' }, { signal: controller.signal }), { name: 'AbortError' });
    await began.promise;
    controller.abort();
    await Promise.all([call, aborted.promise]);
    assert.equal((await echo({ message: 'next' })).transport, 'rdma');
  });

  test('a server that stops still delivers a reply of more than a window', async (context) => {
    const [began, stopping] = [deferred(), deferred()];
    const { echo, server } = await startPair(context, card, {
      async echo(request, { reply }) {
        began.resolve();
        await stopping.promise;
        reply.attachment = pattern(1.25 * MiB, 3);
        return request;
      },
    });
    const call = echo({ message: '' });
    await began.promise;
    const closed = server.close({ timeoutMs: 30_000 });
    stopping.resolve();
    assertBytes((await call).attachment, pattern(1.25 * MiB, 3));
    await closed;
  });
}
