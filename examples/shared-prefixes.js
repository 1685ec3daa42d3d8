// Three workers share the KV blocks of their prompts. Each looks up how much of a prompt is known, fetches that, computes
// only the rest, and puts it for the others. Run it with: node examples/shared-prefixes.js
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { Engine } from 'farlane';
import { Cache } from 'farlane/cache';

const BLOCK_TOKENS = 4;
const LAYERS = 8;
const PAGE_BYTES = 4096;
const PAGE_COUNT = 64;
/** Where page 0 of each layer's K and V lies. A block is the same page at each. */
const offsets = Array.from({ length: 2 * LAYERS }, (_, index) => index * PAGE_COUNT * PAGE_BYTES);

/** Each hash covers the one before it, since a block's K and V depend on all earlier tokens. The first covers the model. */
function keysOf(tokens) {
  const keys = [];
  for (let end = BLOCK_TOKENS; end <= tokens.length; end += BLOCK_TOKENS) {
    const block = JSON.stringify([keys.at(-1) ?? 'model-1', tokens.slice(end - BLOCK_TOKENS, end)]);
    keys.push(createHash('sha256').update(block).digest('base64url'));
  }
  return keys;
}

/** Stands in for the model. */
function computePage(tokens, block, offset) {
  const input = JSON.stringify([offset, tokens.slice(0, (block + 1) * BLOCK_TOKENS)]);
  return createHash('shake128', { outputLength: PAGE_BYTES }).update(input).digest();
}

async function worker(metadata) {
  const engine = await Engine.start({ metadata });
  const cache = await Cache.open(engine, { lendBytes: 16 * 2 ** 20 });
  const kv = await engine.allocate(offsets.length * PAGE_COUNT * PAGE_BYTES);
  const freePages = Array.from({ length: PAGE_COUNT }, (_, index) => (index * 37) % PAGE_COUNT);
  const at = (pages) => ({ pageSize: PAGE_BYTES, pages, offsets });

  async function prefill(tokens) {
    const keys = keysOf(tokens);
    const pages = freePages.splice(0, keys.length);
    const known = await cache.prefixLength(keys);
    const hits = await cache.getPages(keys.slice(0, known), kv, at(pages.slice(0, known)));
    // A block may have been evicted since the lookup.
    const reused = hits.includes(false) ? hits.indexOf(false) : known;

    for (const [block, page] of pages.entries()) {
      for (const offset of offsets) {
        const bytes = kv.view(offset + page * PAGE_BYTES, PAGE_BYTES);
        // A real worker skips the blocks that it has fetched. This one checks them.
        if (block < reused) assert.ok(bytes.equals(computePage(tokens, block, offset)));
        else bytes.set(computePage(tokens, block, offset));
      }
    }
    // Blocks that are there are not moved again. Naming them keeps the head of the prefix longer than its tail.
    await cache.putPages(keys, kv, at(pages));
    freePages.push(...pages);
    return { reused, computed: keys.length - reused };
  }

  process.on('message', async (prompt) => process.send(await prefill(prompt.split(' '))));
  process.once('disconnect', () => cache.close({ handOver: false }).then(() => engine.close()));
  process.send('ready');
}

async function router() {
  const engine = await Engine.start({ metadata: 'embedded' });
  const workers = [1, 2, 3].map(() => fork(import.meta.filename, ['worker', `farlane://${engine.address}`]));
  await Promise.all(workers.map((child) => once(child, 'message')));

  const system = 'You are a guide to the city. Answer briefly, and say when you do not know.';
  const first = `${system} Which bridge is the oldest one still standing?`;
  const prompts = [
    first,
    `${system} Where can I eat after midnight near here?`,
    `${first} The stone one. Who built it, and when?`,
  ];
  for (const [index, child] of workers.entries()) {
    child.send(prompts[index]);
    const [{ reused, computed }] = await once(child, 'message');
    console.log(`worker ${index + 1}: ${reused} blocks came from the cache, and ${computed} were computed`);
  }

  for (const child of workers) child.disconnect();
  await Promise.all(workers.map((child) => once(child, 'exit')));
  await engine.close();
}

await (process.argv[2] === 'worker' ? worker(process.argv[3]) : router());
