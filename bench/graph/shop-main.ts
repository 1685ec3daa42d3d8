// Times the shop's queries on one or more shops in turn, and prints the figures: node shop-main.js ENGINE SECONDS SHOP...
// Each SHOP is a JSON file of `ShopFiles`.
import { readFileSync } from 'node:fs';
import { givesAnyRows, needsQuads, SHOP_PROLOGUE, shopQueries } from '../../test/graph/shop.js';
import { digestOf, loaderOf, timeQuery, type GraphEngine, type Store } from './stores.js';

/** The shop as triples, and as quads. Each gets its updates once it is loaded. */
export type ShopFiles = Record<'triples' | 'quads', { path: string; updates: string[] }>;

/** By the query's name, and then in the order of the shops. */
export type ShopFigures = Record<string, { ms: number; answer?: { rowCount: number; digest?: string } }[]>;

const [engine, seconds, ...shopPaths] = process.argv.slice(2);
const load = await loaderOf(engine as GraphEngine);
const stores = { triples: [] as Store[], quads: [] as Store[] };
for (const shopPath of shopPaths) {
  const files = JSON.parse(readFileSync(shopPath, 'utf8')) as ShopFiles;
  for (const form of ['triples', 'quads'] as const) {
    const store = await load(files[form].path);
    for (const text of files[form].updates) await store.update(text);
    stores[form].push(store);
  }
}
const figures: ShopFigures = {};
for (const [name, query] of Object.entries(shopQueries)) {
  const timed = await timeQuery(
    stores[needsQuads(query) ? 'quads' : 'triples'],
    SHOP_PROLOGUE + query,
    Number(seconds),
  );
  figures[name] = timed.map(({ ms, rows }) => {
    const digest = !rows || givesAnyRows(query) ? undefined : digestOf(rows, /ORDER BY[^}]*$/.test(query));
    return { ms, answer: rows && { rowCount: rows.length, digest } };
  });
}
console.log(JSON.stringify(figures));
