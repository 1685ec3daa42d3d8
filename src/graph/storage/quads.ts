import { DEFAULT_GRAPH, idOf, UNBOUND } from '../model/ids.js';
import { CHUNK_ROWS, TableBuilder, type Table } from '../model/table.js';
import { BEHIND, candidatesOf, countOf } from './candidates.js';
import { QUAD_WORDS } from './change.js';
import { dictionaryOf } from './dictionary.js';
import { recordsOf } from './own-records.js';
import { ENTRY_WORDS, Side, type Partition } from './partition.js';
import { entriesEnd, listStart } from './records.js';

/** The id of one graph, or several graphs. */
export type Graphs = number | 'named' | 'all';

/** The quads whose subjects are this node's. Each table takes little time, however few quads match, so one may be empty. */
export function* quadsIn(partition: Partition, graphs: Graphs): Generator<Table> {
  const records = recordsOf(partition, Side.out, UNBOUND);
  const output = new TableBuilder(QUAD_WORDS);
  const graphId = typeof graphs === 'number' ? graphs : UNBOUND;
  let listed;
  while ((listed = candidatesOf(partition, Side.out, UNBOUND, graphId)) === BEHIND) yield output.take();
  const subjectCount = listed ? countOf(listed) : dictionaryOf(partition).size;
  let work = 0;
  for (let at = 0; at < subjectCount; at++) {
    if (++work % CHUNK_ROWS === 0) yield output.take();
    const subject = listed
      ? (listed[0][at] ?? listed[1][at - listed[0].length]!)
      : idOf(at, partition.node, partition.nodeCount);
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
