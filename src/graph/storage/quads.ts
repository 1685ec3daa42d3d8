import { DEFAULT_GRAPH, idOf, indexOf, UNBOUND } from '../model/ids.js';
import { CHUNK_ROWS, TableBuilder, type Table } from '../model/table.js';
import { BEHIND, candidatesOf } from './candidates.js';
import { QUAD_WORDS } from './change.js';
import { dictionaryOf } from './dictionary.js';
import { recordsOf } from './own-records.js';
import { ENTRY_WORDS, Side, type Partition } from './partition.js';
import { entriesEnd, listStart } from './records.js';

/** The id of one graph, or several graphs. */
export type Graphs = number | 'named' | 'all';

/** In place of a subject, after a step that took long. */
const PAUSE = -1;

/** Our subjects that may have quads in those graphs. One that comes again is `UNBOUND`. */
function* subjectsIn(partition: Partition, graphs: Graphs): Generator<number> {
  const { size } = dictionaryOf(partition);
  const { node, nodeCount, statistics } = partition;
  // The default graph has no index of its subjects.
  if (graphs === 'all' || graphs === DEFAULT_GRAPH) {
    for (let index = 0; index < size; index++) yield idOf(index, node, nodeCount);
    return;
  }
  const seen = graphs === 'named' ? new Uint8Array(size) : undefined;
  for (const graph of graphs === 'named' ? statistics.graphs : [graphs]) {
    let listed: ReturnType<typeof candidatesOf>;
    while ((listed = candidatesOf(partition, Side.out, UNBOUND, graph)) === BEHIND) yield PAUSE;
    const [flat, newcomers] = listed!;
    for (let at = 0, count = flat.length + newcomers.length; at < count; at++) {
      const subject = flat[at] ?? newcomers[at - flat.length]!;
      yield seen?.[indexOf(subject, nodeCount)] ? UNBOUND : subject;
      if (seen) seen[indexOf(subject, nodeCount)] = 1;
    }
  }
}

/** The quads whose subjects are this node's. Each table takes little time, however few quads match, so one may be empty. */
export function* quadsIn(partition: Partition, graphs: Graphs): Generator<Table> {
  const records = recordsOf(partition, Side.out, UNBOUND);
  const output = new TableBuilder(QUAD_WORDS);
  let work = 0;
  for (const subject of subjectsIn(partition, graphs)) {
    if (++work % CHUNK_ROWS === 0 || subject === PAUSE) yield output.take();
    if (subject === UNBOUND || subject === PAUSE) continue;
    const record = records.startOf(subject);
    if (record < 0) continue;
    const { words } = records;
    for (let entry = record + 1, end = entriesEnd(words, record); entry < end; entry += ENTRY_WORDS) {
      const graph = words[entry + 1]!;
      if (graphs === 'named' ? graph === DEFAULT_GRAPH : graphs !== 'all' && graph !== graphs) continue;
      for (let object = listStart(words, record, entry); object < record + words[entry + 2]!; object++) {
        if (++work % CHUNK_ROWS === 0) yield output.take();
        const start = output.addRow();
        const { ids } = output;
        ids[start] = subject;
        ids[start + 1] = words[entry]!;
        ids[start + 2] = words[object]!;
        ids[start + 3] = graph;
      }
    }
  }
  yield output.take();
}
