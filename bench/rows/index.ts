import type { Row } from '../row.js';
import { cacheChurn } from './cache-churn.js';
import { cacheHolders } from './cache-holders.js';
import { cacheKeys } from './cache-keys.js';
import { cacheSpeedRows } from './cache-speed.js';
import { cacheTraceRows } from './cache-trace.js';
import { catalogue } from './catalogue.js';
import { flatPages } from './flat-pages.js';
import { flatPeers } from './flat-peers.js';
import { gpuRows } from './gpu.js';
import { graphRows } from './graph.js';
import { graphUpdateRows } from './graph-updates.js';
import { graphCluster, graphClusterLayers, graphClusterLoads } from './graph-cluster.js';
import { grpcRows } from './grpc.js';
import { idle } from './idle.js';
import { latencyRows } from './latency.js';
import { mooncakeProtocol } from './mooncake-protocol.js';
import { newRegionRows } from './new-region.js';
import { ownCost } from './own-cost.js';
import { pythonEngineRows } from './python-engine.js';
import { pythonStoreRows } from './python-store.js';
import { requestRows } from './requests.js';
import { rpcOverTcp } from './rpc.js';
import { rpcRoce } from './rpc-roce.js';
import { simulatedPeers } from './simulated-peers.js';
import { simulatedPorts } from './simulated-ports.js';
import { softRoce } from './soft-roce.js';
import { storeChange, storeFolder } from './store-folder.js';
import { storeMemory } from './store-memory.js';
import { storeScale } from './store-scale.js';
import { storeSwarm } from './store-swarm.js';
import { storeWeights } from './store-weights.js';
import { shmBlocks, shmPages, tcpBatches, tcpBlocks, tcpPages } from './throughput.js';
import { ucxRows } from './ucx.js';

export const rows: readonly Row[] = [
  shmBlocks,
  shmPages,
  tcpBlocks,
  tcpBatches,
  tcpPages,
  ...mooncakeProtocol,
  ...latencyRows,
  ...ucxRows,
  ...newRegionRows,
  ...requestRows,
  softRoce,
  ...rpcOverTcp,
  ...grpcRows,
  rpcRoce,
  ownCost,
  ...simulatedPorts,
  simulatedPeers,
  idle,
  ...flatPages,
  ...flatPeers,
  ...cacheSpeedRows,
  ...cacheTraceRows,
  cacheKeys,
  cacheChurn,
  cacheHolders,
  ...pythonStoreRows,
  ...pythonEngineRows,
  ...gpuRows,
  storeMemory,
  storeFolder,
  storeSwarm,
  storeChange,
  ...storeWeights,
  ...storeScale,
  catalogue,
  ...graphRows,
  ...graphUpdateRows,
  graphCluster,
  graphClusterLayers,
  graphClusterLoads,
];
