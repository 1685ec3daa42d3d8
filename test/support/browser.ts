// Debian's Chromium, driven through its DevTools pipe. It can reach only 127.0.0.1.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Readable, Writable } from 'node:stream';

const FLAGS = [
  '--headless',
  '--remote-debugging-pipe',
  // Its sandbox refuses root, and containers lack what it needs.
  '--no-sandbox',
  '--disable-gpu',
  '--disable-dev-shm-usage',
  '--disable-extensions',
  '--disable-background-networking',
  '--disable-component-update',
  '--no-first-run',
  '--no-proxy-server',
  '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
];

interface Message {
  id?: number;
  method?: string;
  params?: unknown;
  result?: unknown;
  error?: { message: string };
}

export async function openBrowser() {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-browser-'));
  const child = spawn('chromium', [...FLAGS, `--user-data-dir=${join(folder, 'profile')}`, 'about:blank'], {
    stdio: ['ignore', 'ignore', 'ignore', 'pipe', 'pipe'],
    env: { ...process.env, HOME: folder },
  });
  const [input, output] = [child.stdio[3] as Writable, child.stdio[4] as Readable];
  /** Events by their method, and replies by their id. */
  const events = new EventEmitter();
  const gone = new AbortController();
  const exited = once(child, 'exit').then(() => gone.abort(new Error('the browser has ended')));
  let unread = '';
  output.setEncoding('utf8').on('data', (chunk: string) => {
    const texts = (unread + chunk).split('\0');
    unread = texts.pop()!;
    for (const message of texts.map((text) => JSON.parse(text) as Message))
      events.emit(message.method ?? String(message.id), message.method ? message.params : message);
  });

  let lastId = 0;
  async function call<Result>(method: string, params = {}, sessionId?: string): Promise<Result> {
    input.write(`${JSON.stringify({ id: ++lastId, method, params, sessionId })}\0`);
    const [{ result, error }] = (await once(events, String(lastId), { signal: gone.signal })) as [Message];
    assert.equal(error?.message, undefined, method);
    return result as Result;
  }
  const downloadPath = join(folder, 'downloads');
  await call('Browser.setDownloadBehavior', { behavior: 'allow', downloadPath, eventsEnabled: true });
  const { targetId } = await call<{ targetId: string }>('Target.createTarget', { url: 'about:blank' });
  const { sessionId } = await call<{ sessionId: string }>('Target.attachToTarget', { targetId, flatten: true });
  const send = <Result>(method: string, params = {}) => call<Result>(method, params, sessionId);
  await Promise.all(['Page', 'Network', 'Log', 'Runtime'].map((domain) => send(`${domain}.enable`)));

  return {
    events,
    downloadPath,
    send,
    async go(url: string) {
      await Promise.all([once(events, 'Page.loadEventFired', { signal: gone.signal }), send('Page.navigate', { url })]);
    },
    async evaluate<Value>(expression: string): Promise<Value> {
      const { result, exceptionDetails } = await send<{ result: { value: Value }; exceptionDetails?: object }>(
        'Runtime.evaluate',
        { expression, returnByValue: true, awaitPromise: true, userGesture: true },
      );
      assert.equal(exceptionDetails, undefined, expression);
      return result.value;
    },
    async close() {
      // It ends by itself, with its helper processes, when the pipe does.
      input.end();
      await exited;
      rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
    },
  };
}
