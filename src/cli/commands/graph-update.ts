import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import type { UpdateResult } from '../../graph/index.js';
import { wrongCall } from '../failure.js';
import { openGraph, type LimitFlags } from '../graph/data.js';
import { Endpoint } from '../graph/endpoint.js';
import { printChange } from '../graph/printing.js';
import { readSparql, type SparqlText } from '../graph/sparql-text.js';
import { storeOption } from '../graph/store.js';
import { tokenFileOption, tokenOf, type TokenFlags } from '../graph/token.js';
import { secondsValue, sizeValue } from '../options.js';
import { printJson, printNote, printResult } from '../output.js';

interface UpdateFlags extends LimitFlags, TokenFlags {
  readonly update?: string;
  readonly store?: string;
  readonly url?: string;
  readonly base?: string;
  readonly json?: boolean;
}

const UNANSWERED_HINT = 'The update was sent, and may have taken effect. Look before you send it again.';

export function defineUpdate(command: Command): void {
  command
    .description('Run one SPARQL update, whole or not at all, and print how many quads it added and deleted.')
    .argument('[update-file]', 'a file with the update, or - for standard input')
    .option('--update <text>', 'the update itself, in place of a file')
    .addOption(storeOption('keeps the graph; it is made if it is not there'))
    .option('--url <url>', 'a SPARQL endpoint, in place of --store')
    .addOption(tokenFileOption().conflicts('store'))
    .option('--base <iri>', "for relative IRIs (default: the file's own URL, or the endpoint's)")
    .option('--timeout <seconds>', 'for the update (default: none)', secondsValue)
    .option('--memory <size>', 'what it may hold, with --store (default: 1GiB)', sizeValue)
    .option('--union-default-graph', 'match in all graphs as one, with --store')
    .option('--json', 'print the counts as JSON')
    .action(update);
}

async function updateStore(
  { text, baseIri, fail }: SparqlText,
  flags: UpdateFlags,
  timeoutMs: number,
): Promise<UpdateResult> {
  const isNew = !existsSync(flags.store!);
  await using graph = await openGraph(flags, { path: flags.store });
  if (isNew) printNote(`Made a new graph in ${flags.store}.`);
  return await graph.update(text, { baseIri: flags.base ?? baseIri, allowLoad: true, timeoutMs }).catch(fail);
}

/** Other stores give no counts. */
function readCounts(body: string, type: string): UpdateResult | undefined {
  const { addedCount, deletedCount } = ((type.includes('json') && body && JSON.parse(body)) ||
    {}) as Partial<UpdateResult>;
  return typeof addedCount === 'number' && typeof deletedCount === 'number' ? { addedCount, deletedCount } : undefined;
}

async function updateEndpoint(
  { text }: SparqlText,
  flags: UpdateFlags,
  timeoutMs: number,
): Promise<UpdateResult | undefined> {
  if ((flags.memory ?? flags.unionDefaultGraph) !== undefined)
    throw wrongCall('--memory and --union-default-graph are for --store, not for --url');
  const token = await tokenOf(flags);
  const headers = {
    'content-type': 'application/sparql-update',
    accept: 'application/json, */*;q=0.1',
    ...(token && { authorization: `Bearer ${token}` }),
  };
  using endpoint = new Endpoint(flags.url!, timeoutMs, UNANSWERED_HINT);
  // It is on the first line, so that an error's line is the file's.
  return await endpoint.post(flags.base === undefined ? text : `BASE <${flags.base}> ${text}`, headers, readCounts);
}

async function update(path: string | undefined, flags: UpdateFlags): Promise<void> {
  if ((flags.store === undefined) === (flags.url === undefined)) throw wrongCall('give either --store or --url');
  const sparql = await readSparql('update', path, flags.update);
  const timeoutMs = Math.ceil((flags.timeout ?? Infinity) * 1000);
  const counts = await (flags.url === undefined ? updateStore : updateEndpoint)(sparql, flags, timeoutMs);
  if (flags.json) printJson(counts ?? {});
  else if (counts) printChange(counts);
  else printResult('done');
}
