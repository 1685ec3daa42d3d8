import { isUtf8 } from 'node:buffer';
import { DEFAULT_GRAPH, idOf, indexOf, isStored, ownerOf } from '../model/ids.js';
import { verticesWith } from './candidates.js';
import { Dictionary, hashOf, nodeOfHash } from './dictionary.js';
import { ENTRY_WORDS, Side, type Partition, type PredicateCounts } from './partition.js';
import { holds, lowerBound } from './records.js';

// Nothing here trusts the arrays, or shares code with what builds them. Each stage runs only if those that it rests on
// have found nothing.

const MAX_PROBLEMS = 50;
const SIDES = [Side.out, Side.in] as const;
const sideNames = ['outward', 'inward'] as const;
const keyOpenings = new Set(Buffer.from('<_"'));

type Report = (problem: string) => void;
type ListVisitor = (vertex: number, predicate: number, graph: number, start: number, end: number) => void;

function forEachList({ node, nodeCount, sides }: Partition, side: Side, visit: ListVisitor): void {
  const { starts, records } = sides[side];
  for (let index = 0; index + 1 < starts.length; index++) {
    const record = starts[index]!;
    const recordEnd = Math.min(starts[index + 1]!, records.length);
    if (record >= recordEnd) continue;
    const entriesEnd = Math.min(record + 1 + records[record]! * ENTRY_WORDS, recordEnd);
    for (let entry = record + 1, start = entriesEnd; entry + ENTRY_WORDS <= entriesEnd; entry += ENTRY_WORDS) {
      const end = Math.min(record + records[entry + 2]!, recordEnd);
      visit(idOf(index, node, nodeCount), records[entry]!, records[entry + 1]!, start, end);
      start = Math.max(start, end);
    }
  }
}

function rises(words: Uint32Array, start = 0, end = words.length): boolean {
  for (let at = start + 1; at < end; at++) if (words[at]! <= words[at - 1]!) return false;
  return true;
}

function covers(starts: Uint32Array, length: number): boolean {
  return starts[0] === 0 && starts.at(-1) === length && starts.every((start, at) => start >= (starts[at - 1] ?? 0));
}

function checkDictionary({ node, nodeCount, dictionary }: Partition, report: Report): void {
  const { text, starts, slots } = dictionary;
  const termCount = starts.length - 1;
  if (!covers(starts, text.length)) return report("the dictionary's offsets do not cover its text in order");
  const usedCount = slots.reduce((count, slot) => count + Number(slot !== 0), 0);
  if (usedCount !== termCount || usedCount === slots.length || (slots.length & (slots.length - 1)) !== 0) {
    return report(`the dictionary's hash table uses ${usedCount} of ${slots.length} slots for ${termCount} terms`);
  }
  if (!isUtf8(text)) report("the dictionary's text is not UTF-8");
  const reader = new Dictionary(dictionary);
  for (let index = 0; index < termCount; index++) {
    const [start, end, id] = [starts[index]!, starts[index + 1]!, idOf(index, node, nodeCount)];
    if (end - start < 2 || !keyOpenings.has(text[start]!)) report(`term ${id} is no IRI, blank node or literal`);
    else if (reader.indexOfBytes(text, start, end) !== index) report(`term ${id} is not found by its text`);
    else if (nodeOfHash(hashOf(text, start, end), nodeCount) !== node) report(`term ${id} belongs to another node`);
  }
}

/** What is wrong with one record, if anything. */
function faultOfRecord(
  words: Uint32Array,
  record: number,
  end: number,
  isTerm: (id: number) => boolean,
): string | void {
  const entriesEnd = record + 1 + words[record]! * ENTRY_WORDS;
  if (words[record] === 0 || entriesEnd > end) return `claims ${words[record]} entries`;
  let start = entriesEnd;
  for (let entry = record + 1; entry < entriesEnd; entry += ENTRY_WORDS) {
    const [predicate, graph, listEnd] = [words[entry]!, words[entry + 1]!, record + words[entry + 2]!];
    if (!isTerm(predicate) || !(graph === DEFAULT_GRAPH || isTerm(graph))) return 'has an unknown predicate or graph';
    const before = entry - ENTRY_WORDS;
    if (before > record && (predicate - words[before]! || graph - words[before + 1]!) <= 0) {
      return 'has its entries out of order';
    }
    if (listEnd <= start || listEnd > end) return `has a list under predicate ${predicate} that is empty or too long`;
    if (!rises(words, start, listEnd)) return `has a list under predicate ${predicate} that is out of order`;
    for (; start < listEnd; start++) if (!isTerm(words[start]!)) return `names the unknown term ${words[start]}`;
  }
  if (start !== end) return 'is longer than its lists';
}

function checkRecords({ node, nodeCount, dictionary, sides }: Partition, report: Report): void {
  const termCount = dictionary.starts.length - 1;
  const isTerm = (id: number): boolean =>
    isStored(id) && (ownerOf(id, nodeCount) !== node || indexOf(id, nodeCount) < termCount);
  for (const side of SIDES) {
    const { starts, records, predicates, vertexStarts, vertices } = sides[side];
    if (vertexStarts.length !== predicates.length + 1 || !covers(vertexStarts, vertices.length) || !rises(predicates)) {
      report(`the ${sideNames[side]} predicate index is out of order`);
    }
    if (starts.length !== termCount + 1 || !covers(starts, records.length)) {
      report(`the ${sideNames[side]} offsets do not cover the records in order, one for each term`);
      continue;
    }
    for (let index = 0; index < termCount; index++) {
      if (starts[index] === starts[index + 1]) continue;
      const fault = faultOfRecord(records, starts[index]!, starts[index + 1]!, isTerm);
      if (fault) report(`the ${sideNames[side]} record of vertex ${idOf(index, node, nodeCount)} ${fault}`);
    }
  }
}

/** Where the vertex's list lies under that predicate and graph, or with no graph given, all its lists under the predicate. */
function listOf(partition: Partition, side: Side, vertex: number, predicate: number, graph?: number): [number, number] {
  const { node, nodeCount } = partition;
  const { starts, records } = partition.sides[side];
  const index = indexOf(vertex, nodeCount);
  const record = starts[index]!;
  if (ownerOf(vertex, nodeCount) !== node || !(record < starts[index + 1]!)) return [0, 0];
  const startOfFirstFrom = (wantedGraph: number): number => {
    let [low, high] = [0, records[record]!];
    while (low < high) {
      const middle = (low + high) >>> 1;
      const entry = record + 1 + middle * ENTRY_WORDS;
      if ((records[entry]! - predicate || records[entry + 1]! - wantedGraph) < 0) low = middle + 1;
      else high = middle;
    }
    return record + (low === 0 ? 1 + records[record]! * ENTRY_WORDS : records[record + low * ENTRY_WORDS]!);
  };
  return [startOfFirstFrom(graph ?? 0), startOfFirstFrom((graph ?? Infinity) + 1)];
}

function checkPredicateIndex(partition: Partition, side: Side, report: Report): void {
  const name = `the ${sideNames[side]} predicate index`;
  const listed = new Map<number, Uint32Array>();
  for (const predicate of partition.sides[side].predicates) {
    const vertices = verticesWith(partition, side, predicate);
    listed.set(predicate, vertices);
    if (vertices.length === 0 || !rises(vertices)) report(`${name} is empty or out of order under ${predicate}`);
    for (const vertex of vertices) {
      const [start, end] = listOf(partition, side, vertex, predicate);
      if (start === end) report(`${name} lists vertex ${vertex} under ${predicate}, and it has no such edge`);
    }
  }
  forEachList(partition, side, (vertex, predicate) => {
    const vertices = listed.get(predicate);
    if (!vertices || !holds(vertices, 0, vertices.length, vertex)) {
      report(`${name} lacks vertex ${vertex} under ${predicate}`);
    }
  });
}

function checkOtherEnds(partition: Partition, side: Side, report: Report): void {
  const { node, nodeCount, sides } = partition;
  const other = side === Side.out ? Side.in : Side.out;
  forEachList(partition, side, (vertex, predicate, graph, start, end) => {
    for (let at = start; at < end; at++) {
      const neighbour = sides[side].records[at]!;
      if (ownerOf(neighbour, nodeCount) !== node) continue;
      const [otherStart, otherEnd] = listOf(partition, other, neighbour, predicate, graph);
      if (holds(sides[other].records, otherStart, otherEnd, vertex)) continue;
      const edge = `an ${sideNames[side]} edge under ${predicate} with vertex ${neighbour}`;
      report(`vertex ${vertex} has ${edge}, which lacks the ${sideNames[other]} one`);
    }
  });
}

function checkStatistics(partition: Partition, report: Report): void {
  const { statistics, sides } = partition;
  const compare = (what: string, stated: number | undefined, counted: number): void => {
    if ((stated ?? 0) !== counted) report(`the statistics give ${stated ?? 0} ${what}, and there are ${counted}`);
  };
  const quadCounts = new Map<number, number>();
  const seenGraphs = new Uint8Array(statistics.graphs.length);
  let quadCount = 0;
  forEachList(partition, Side.out, (_, predicate, graph, start, end) => {
    quadCount += end - start;
    quadCounts.set(predicate, (quadCounts.get(predicate) ?? 0) + end - start);
    const at = lowerBound(statistics.graphs, 0, seenGraphs.length, graph);
    if (statistics.graphs[at] === graph) seenGraphs[at] = 1;
    else if (graph !== DEFAULT_GRAPH) report(`the statistics lack the graph ${graph}`);
  });
  if (seenGraphs.includes(0)) report('the statistics list a graph that has no quads');
  compare('quads', statistics.quadCount, quadCount);
  const vertexCountOf = (side: Side): number =>
    sides[side].starts.reduce((count, start, at, starts) => count + Number(at > 0 && start !== starts[at - 1]), 0);
  compare('subjects', statistics.subjectCount, vertexCountOf(Side.out));
  compare('objects', statistics.objectCount, vertexCountOf(Side.in));
  for (const predicate of new Set([...statistics.predicates.keys(), ...sides[0].predicates, ...sides[1].predicates])) {
    const stated: Partial<PredicateCounts> = statistics.predicates.get(predicate) ?? {};
    compare(`quads of predicate ${predicate}`, stated.quads, quadCounts.get(predicate) ?? 0);
    compare(`subjects of predicate ${predicate}`, stated.subjects, verticesWith(partition, Side.out, predicate).length);
    compare(`objects of predicate ${predicate}`, stated.objects, verticesWith(partition, Side.in, predicate).length);
  }
  for (const [predicate, objects] of statistics.popularObjects) {
    for (const [object, stated] of objects) {
      const [start, end] = listOf(partition, Side.in, object, predicate);
      compare(`edges under ${predicate} into vertex ${object}`, stated, end - start);
    }
  }
}

/** What is wrong with the partition, in words. It stops after 50 problems, and then says so. */
export function checkPartition(partition: Partition): string[] {
  const problems: string[] = [];
  const enough = new Error('there are more problems than these');
  const report: Report = (problem) => {
    if (problems.length === MAX_PROBLEMS) throw enough;
    problems.push(problem);
  };
  try {
    checkDictionary(partition, report);
    const countBefore = problems.length;
    checkRecords(partition, report);
    if (problems.length > countBefore) return problems;
    for (const side of SIDES) checkPredicateIndex(partition, side, report);
    for (const side of SIDES) checkOtherEnds(partition, side, report);
    checkStatistics(partition, report);
  } catch (error) {
    if (error !== enough) throw error;
    problems.push(enough.message);
  }
  return problems;
}

/** Sums of a hash of each quad, modulo 2^32. Summed over all nodes in the same way, the two are equal. */
export function edgeDigests(partition: Partition): [outward: number, inward: number] {
  const quad = new Uint32Array(4);
  const bytes = new Uint8Array(quad.buffer);
  const digestOf = (side: Side): number => {
    const { records } = partition.sides[side];
    const [near, far] = side === Side.out ? [0, 2] : [2, 0];
    let sum = 0;
    forEachList(partition, side, (vertex, predicate, graph, start, end) => {
      quad[near] = vertex;
      quad[1] = predicate;
      quad[3] = graph;
      for (let at = start; at < end; at++) {
        quad[far] = records[at]!;
        sum = (sum + hashOf(bytes, 0, bytes.length)) >>> 0;
      }
    });
    return sum;
  };
  return [digestOf(Side.out), digestOf(Side.in)];
}
