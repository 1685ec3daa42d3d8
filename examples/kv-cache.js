// A prefill process hands a prompt's KV cache to a decode process, layer by layer: while one layer's pages travel, the
// next is computed. Run it with: node examples/kv-cache.js
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { on, once } from 'node:events';
import { Engine } from 'farlane';

// Both sides keep a paged cache: [layer][page][bytes].
const LAYERS = 8;
const PAGES = 64;
const PAGE_BYTES = 32 * 1024;
const LAYER_BYTES = PAGES * PAGE_BYTES;

const pageOf = (cache, layer, page) => cache.view(layer * LAYER_BYTES + page * PAGE_BYTES, PAGE_BYTES);

/** Stands in for the model: the keys and values of one block of the prompt's tokens. */
const compute = (prompt, layer, block) => Buffer.alloc(PAGE_BYTES, `${prompt}/${layer}/${block} `);

async function prefill() {
  const engine = await Engine.start();
  const cache = await engine.allocate(LAYERS * LAYER_BYTES);
  process.once('disconnect', () => engine.close());
  process.send(engine.address);

  const [{ from: decoder, message }] = await once(engine, 'notification');
  const { prompt, pages: remotePages } = JSON.parse(message);
  const localPages = remotePages.map((_, block) => block);
  const remote = await decoder.region('kv-cache');

  const writes = [];
  for (let layer = 0; layer < LAYERS; layer++) {
    localPages.forEach((page, block) => pageOf(cache, layer, page).set(compute(prompt, layer, block)));
    // One call scatters the whole layer. It is not awaited here, so it overlaps with the next layer.
    const offsets = { localOffset: layer * LAYER_BYTES, remoteOffset: layer * LAYER_BYTES };
    const pages = { pageSize: PAGE_BYTES, localPages, remotePages };
    writes.push(remote.writePages(cache, { ...offsets, ...pages, notify: String(layer) }));
  }
  await Promise.all(writes);
}

async function decode() {
  const engine = await Engine.start();
  const cache = await engine.allocate(LAYERS * LAYER_BYTES, { name: 'kv-cache', access: 'read-write' });

  const child = fork(import.meta.filename, ['prefill']);
  const [address] = await once(child, 'message');
  const prefiller = await engine.connect(address);

  // The decoder says where the prompt's blocks are to land: in whichever of its pages are free.
  const request = { prompt: 'Once upon a time', pages: [41, 3, 17, 60, 8, 29] };
  await prefiller.notify(JSON.stringify(request));

  // A notification arrives after its bytes, but layers may overtake one another.
  let layersLeft = LAYERS;
  for await (const [{ message }] of on(engine, 'notification', { signal: AbortSignal.timeout(30_000) })) {
    const layer = Number(message);
    request.pages.forEach((page, block) => {
      assert.deepEqual(pageOf(cache, layer, page), compute(request.prompt, layer, block));
    });
    console.log(`layer ${layer}: ${request.pages.length} pages arrived over ${prefiller.transport}`);
    if (--layersLeft === 0) break;
  }
  console.log(`all ${LAYERS} layers are in place, and decoding can begin`);

  child.disconnect();
  await once(child, 'exit');
  await engine.close();
}

await (process.argv[2] === 'prefill' ? prefill() : decode());
