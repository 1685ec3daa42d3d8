import { DEFAULT_GRAPH, idOf } from '../model/ids.js';
import { sharedCopy } from '../storage/arrays.js';
import { ENTRY_WORDS, sharedWords, Side, type GraphIndex, type Partition } from '../storage/partition.js';
import { listStart, lowerBound } from '../storage/records.js';

/** `graphs` are the partition's named graphs, sorted. */
export function buildGraphIndex(
  { node, nodeCount, sides }: Pick<Partition, 'node' | 'nodeCount' | 'sides'>,
  graphs: Uint32Array,
): GraphIndex {
  const { starts, records } = sides[Side.out];
  const forEachSubject = (visit: (place: number, index: number) => void, quadCounts?: Uint32Array): void => {
    const lastIndexes = new Int32Array(graphs.length).fill(-1);
    for (let index = 0, place = 0; graphs.length > 0 && index + 1 < starts.length; index++) {
      const record = starts[index]!;
      for (let entry = 0; record !== starts[index + 1] && entry < records[record]!; entry++) {
        const at = record + 1 + entry * ENTRY_WORDS;
        const graph = records[at + 1]!;
        if (graph === DEFAULT_GRAPH) continue;
        if (graphs[place] !== graph) place = lowerBound(graphs, 0, graphs.length, graph);
        if (quadCounts) quadCounts[place]! += record + records[at + 2]! - listStart(records, record, at);
        if (lastIndexes[place] !== index) visit(place, (lastIndexes[place] = index));
      }
    }
  };
  const [subjectStarts, quadCounts] = [sharedWords(graphs.length + 1), sharedWords(graphs.length)];
  forEachSubject((place) => subjectStarts[place + 1]!++, quadCounts);
  for (let place = 0; place < graphs.length; place++) subjectStarts[place + 1]! += subjectStarts[place]!;
  const [subjects, cursors] = [sharedWords(subjectStarts[graphs.length]!), Uint32Array.from(subjectStarts)];
  forEachSubject((place, index) => (subjects[cursors[place]!++] = idOf(index, node, nodeCount)));
  return { graphs: sharedCopy(graphs), quadCounts, subjectStarts, subjects };
}
