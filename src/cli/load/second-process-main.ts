// The program that `SecondProcess` runs.
import { Engine } from '../../transfer/index.js';
import { describeFailure } from '../failure.js';
import type { StartReply, StartRequest } from './second-process.js';
import { startTarget } from './target.js';

async function start(request: StartRequest): Promise<StartReply> {
  try {
    if ('echo' in request) {
      const { startEchoServer } = await import('../rpc/echo-server.js');
      return { addresses: [(await startEchoServer(request.echo)).address] };
    }
    if ('holder' in request) {
      const { Cache } = await import('../../cache/index.js');
      const { lendBytes, secret } = request.holder;
      const engine = await Engine.start({ metadata: 'embedded', listen: '127.0.0.1:0', secret });
      await Cache.open(engine, { lendBytes });
      return { addresses: [engine.address] };
    }
    const { engineCount = 1, ...options } = request;
    const addresses: string[] = [];
    while (addresses.length < engineCount) addresses.push((await startTarget(options)).address);
    return { addresses };
  } catch (error) {
    return { failure: describeFailure(error) };
  }
}

function reply(message: StartReply): void {
  process.send?.(message, (error: Error | null) => error && process.exit());
}

// The parent may have died while the imports above were loading.
if (!process.connected) process.exit();
process.on('disconnect', () => process.exit());
process.on('message', (request: StartRequest) => void start(request).then(reply));
