// What the manual's fragments take for granted. A page that needs another name gets it here.

/** A block with no import of its own may use the values that its page's entry points export. */
export const entryPoints: Record<string, string[]> = {
  'docs/rpc.md': ['farlane/rpc'],
  'docs/rpc-reference.md': ['farlane/rpc'],
  'docs/rpc-rdma.md': ['farlane/rpc'],
  'docs/cache.md': ['farlane', 'farlane/cache'],
  'docs/store.md': ['farlane', 'farlane/store'],
  'docs/verbs.md': ['farlane/verbs'],
  'docs/graph.md': ['farlane/graph'],
  'docs/graph-cluster.md': ['farlane', 'farlane/graph'],
};
export const DEFAULT_ENTRY_POINTS = ['farlane'];

const region = "import('farlane').Region";
const remoteRegion = "import('farlane').RemoteRegion";
const graph = "import('farlane/graph').Graph";
const datagramAddress = "import('farlane/verbs').DatagramSocket['address']";
const prepared = "Awaited<ReturnType<import('farlane/verbs').Adapter['prepare']>>";

/** The type of each variable that a page's blocks use without declaring it. */
export const variables: Record<string, Record<string, string>> = {
  'docs/api.md': {
    engine: "import('farlane').Engine",
    ...{ local: region, live: region, spare: region, remote: remoteRegion, other: remoteRegion },
    ...{ region, peer: "import('farlane').Peer" },
    ...{ localPages: 'Uint32Array', remotePages: 'Uint32Array', dmabufFd: 'number' },
  },
  'docs/cache.md': { engine: "import('farlane').Engine", cache: "import('farlane/cache').Cache" },
  'docs/clusters.md': { engine: "import('farlane').Engine", signal: 'AbortSignal' },
  'docs/errors.md': { peer: "import('farlane').Peer" },
  'docs/limits.md': { peer: "import('farlane').Peer" },
  'docs/graph.md': { graph },
  'docs/graph-updates.md': { graph },
  'docs/graph-cluster.md': { graph, secret: 'string' },
  'docs/grpc.md': {
    client: "import('farlane/rpc').Client",
    Counter: "import('farlane/rpc').LoadedService",
  },
  'docs/monitoring.md': { engine: "import('farlane').Engine", queue: 'unknown[]' },
  'docs/rpc.md': {
    Greeter: "typeof import('./greeter_pb.js').Greeter",
    client: "import('farlane/rpc').Client",
    server: "import('farlane/rpc').Server",
    services: "import('farlane/rpc').Implementation[]",
    engine: "import('farlane').Engine",
    buffer: 'Buffer',
  },
  'docs/rpc-reference.md': { services: "import('farlane/rpc').Implementation[]" },
  'docs/rpc-rdma.md': { services: "ReturnType<typeof import('farlane/rpc').implement>[]" },
  'docs/simulated-card.md': {
    SimulatedFabric: "typeof import('../test/support/simulated-fabric.js').SimulatedFabric",
    assert: '{ equal<Value>(actual: Value, expected: Value): void }',
  },
  'docs/store.md': { store: "import('farlane/store').Store" },
  'docs/weights.md': { store: "import('farlane/store').Store", rows: region, live: region },
  'docs/verbs.md': {
    secret: 'string',
    adapter: "import('farlane/verbs').Adapter",
    exchange: `(ours: ${prepared}['parameters']) => Promise<${prepared}['parameters']>`,
    ...{ first: datagramAddress, second: datagramAddress },
  },
};

/** Modules that a page has its reader generate. */
export const generatedModules: Record<string, string> = {
  'docs/greeter_pb.ts': `
    import type { Message } from '@bufbuild/protobuf';
    import type { GenMessage, GenService } from '@bufbuild/protobuf/codegenv2';
    type Hello = Message<'demo.Hello'> & { name: string };
    type Greeting = Message<'demo.Greeting'> & { text: string };
    export declare const Greeter: GenService<{
      greet: { methodKind: 'unary'; input: GenMessage<Hello>; output: GenMessage<Greeting> };
    }>;`,
};
