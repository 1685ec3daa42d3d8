// Times the shop's queries on one store, and prints the figures: node shop-main.js ENGINE SECONDS TRIPLES QUADS [UPDATES]
// UPDATES is a JSON file with the updates that each of the two graphs gets first.
import { readFileSync } from 'node:fs';
import { givesAnyRows, needsQuads, SHOP_PROLOGUE, shopQueries } from '../../test/graph/shop.js';
import { digestOf, loaderOf, timeQuery, type GraphEngine } from './stores.js';

export type ShopFigures = Record<string, { ms: number; answer?: { rowCount: number; digest?: string } }>;

const [engine, seconds, triplesPath, quadsPath, updatesPath] = process.argv.slice(2);
const load = await loaderOf(engine as GraphEngine);
const [triples, quads] = [await load(triplesPath!), await load(quadsPath!)];
const updates = updatesPath ? (JSON.parse(readFileSync(updatesPath, 'utf8')) as string[][]) : [];
for (const [at, texts] of updates.entries()) for (const text of texts) await [triples, quads][at]!.update(text);
const figures: ShopFigures = {};
for (const [name, query] of Object.entries(shopQueries)) {
  const { ms, rows } = await timeQuery(needsQuads(query) ? quads : triples, SHOP_PROLOGUE + query, Number(seconds));
  const digest = !rows || givesAnyRows(query) ? undefined : digestOf(rows, /ORDER BY[^}]*$/.test(query));
  figures[name] = { ms, answer: rows && { rowCount: rows.length, digest } };
}
console.log(JSON.stringify(figures));
