import type { Command } from 'commander';
import { addCommand } from '../program.js';
import { defineBench } from './graph-bench.js';
import { defineCheck } from './graph-check.js';
import { defineDump } from './graph-dump.js';
import { defineLoad } from './graph-load.js';
import { defineQuery } from './graph-query.js';
import { defineServe } from './graph-serve.js';
import { defineUpdate } from './graph-update.js';

export function define(command: Command): void {
  command.description(
    'Query and update RDF with SPARQL 1.1. A graph lives in memory, and with --store it is also kept in a folder.',
  );
  defineQuery(addCommand(command, 'query', 'run one query, and print its result'));
  defineServe(addCommand(command, 'serve', 'be a SPARQL endpoint, alone or as a node of a cluster'));
  defineLoad(addCommand(command, 'load', 'add files to a stored graph'));
  defineUpdate(addCommand(command, 'update', 'run one update on a stored graph or an endpoint'));
  defineDump(addCommand(command, 'dump', 'print all quads as N-Quads'));
  defineBench(addCommand(command, 'bench', 'measure rate and latency of a mix of queries'));
  defineCheck(addCommand(command, 'check', 'check the indexes against the edges'));
}
