import type { Command } from 'commander';
import { defineBench } from './graph-bench.js';
import { defineCheck } from './graph-check.js';
import { defineDump } from './graph-dump.js';
import { defineLoad } from './graph-load.js';
import { defineQuery } from './graph-query.js';
import { defineServe } from './graph-serve.js';
import { defineUpdate } from './graph-update.js';

export function define(command: Command): void {
  const add = (name: string, summary: string): Command =>
    command.command(name).summary(summary).showHelpAfterError(`See "farlane graph ${name} --help".`);
  command.description(
    'Query and update RDF with SPARQL 1.1. A graph lives in memory, and with --store it is also kept in a folder.',
  );
  defineQuery(add('query', 'run one query, and print its result'));
  defineServe(add('serve', 'be a SPARQL endpoint, alone or as a node of a cluster'));
  defineLoad(add('load', 'add files to a stored graph'));
  defineUpdate(add('update', 'run one update on a stored graph or an endpoint'));
  defineDump(add('dump', 'print all quads as N-Quads'));
  defineBench(add('bench', 'measure rate and latency of a mix of queries'));
  defineCheck(add('check', 'check the indexes against the edges'));
}
