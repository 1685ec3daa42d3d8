// Sends the queries that want much memory to an endpoint in this process, and prints how each answer begins.
import { Graph, serveSparql } from 'farlane/graph';
import { greedyQueries, wastefulQueries } from './memory-queries.js';

await using graph = await Graph.open({ threads: Number(process.argv[2]), queryTimeoutMs: 120_000 });
await using server = await serveSparql(graph);
const answers: Record<string, string> = {};
for (const [name, body] of Object.entries({ ...greedyQueries, ...wastefulQueries, last: 'ASK {}' })) {
  const response = await fetch(server.url, {
    method: 'POST',
    headers: { 'content-type': 'application/sparql-query' },
    body,
  });
  const text = await response.text();
  answers[name] = response.ok ? '200' : `${response.status} ${text}`;
}
console.log(JSON.stringify(answers));
