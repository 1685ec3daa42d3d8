import type { Command } from 'commander';
import { defineBench } from './graph-bench.js';
import { defineCheck } from './graph-check.js';
import { defineQuery } from './graph-query.js';
import { defineServe } from './graph-serve.js';

export function define(command: Command): void {
  const add = (name: string, summary: string): Command =>
    command.command(name).summary(summary).showHelpAfterError(`See "farlane graph ${name} --help".`);
  command.description('Load RDF files into memory, and query them with SPARQL 1.1. Nothing is kept afterwards.');
  defineQuery(add('query', 'run one query, and print its result'));
  defineServe(add('serve', 'be a SPARQL endpoint, alone or as a node of a cluster'));
  defineBench(add('bench', 'measure rate and latency of a mix of queries'));
  defineCheck(add('check', 'load the data, and check the indexes against the edges'));
}
