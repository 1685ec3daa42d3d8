import { Option, type Command } from 'commander';
import { formatsFor, writeResult, type QueryResult, type ResultFormat } from '../../graph/index.js';
import { wrongCall } from '../failure.js';
import { addLimitOptions, openGraph, type LimitFlags } from '../graph/data.js';
import { printExplanation, printPieces } from '../graph/printing.js';
import { readSparql } from '../graph/sparql-text.js';
import { addSourceOptions, checkSource, openSource, type SourceFlags } from '../graph/store.js';
import { printJson } from '../output.js';

const QUERY_FORMS = { select: 'SELECT', ask: 'ASK', graph: 'CONSTRUCT or DESCRIBE' } as const;

type Format = ResultFormat | 'table';

interface QueryFlags extends SourceFlags, LimitFlags {
  readonly query?: string;
  readonly format?: Format;
  readonly explain?: boolean;
}

export function defineQuery(command: Command): void {
  const format = new Option('--format <name>', 'of the result (default: table, and turtle for a graph)');
  command
    .description('Run one SPARQL query on files or on a stored graph, and print its result.')
    .argument('[query-file]', 'a file with the query, or - for standard input')
    .option('--query <text>', 'the query itself, in place of a file');
  addSourceOptions(command)
    .addOption(format.choices(['table', ...formatsFor.select, ...formatsFor.graph]))
    .option('--explain', 'run it, and print the plan with estimated and real rows');
  addLimitOptions(command)
    .addOption(new Option('--json', 'the same as --format json').conflicts('format'))
    .action(query);
}

function chooseFormat(wanted: Format | undefined, type: QueryResult['type'] | 'plan'): Format {
  const formats: readonly Format[] =
    type === 'plan' ? ['table', 'json'] : type === 'graph' ? formatsFor.graph : ['table', ...formatsFor[type]];
  if (wanted === undefined || formats.includes(wanted)) return wanted ?? formats[0]!;
  const what = type === 'plan' ? 'a plan' : `the result of ${QUERY_FORMS[type]}`;
  throw wrongCall(`${what} cannot be printed as ${wanted}`, `Give --format one of ${formats.join(', ')}.`);
}

async function query(path: string | undefined, flags: QueryFlags): Promise<void> {
  checkSource(flags);
  if (path === '-' && flags.data?.includes('-'))
    throw wrongCall('standard input cannot be both the query and the data');
  const { text, fail, baseIri } = await readSparql('query', path, flags.query);
  const options = { baseIri: flags.base ?? baseIri };
  // It runs on an empty graph first, so that a mistake in the query or the format does not cost a whole load.
  await using empty = await openGraph(flags);
  const { type } = await empty.query(text, options).catch(fail);
  const format = chooseFormat(flags.json ? 'json' : flags.format, flags.explain ? 'plan' : type);
  await using graph = await openSource(flags);
  if (flags.explain) {
    const explanation = await graph.explain(text, options).catch(fail);
    return format === 'json' ? printJson(explanation) : printExplanation(explanation);
  }
  const result = await graph.query(text, options).catch(fail);
  await printPieces(writeResult(result, format, { defusesCsv: true }));
}
