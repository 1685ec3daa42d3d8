import { FarlaneError, invalid } from '../../../core/index.js';
import type { RdmaOptions } from '../../transports/rdma/driver.js';
import { numberIn, textIn, type Environment } from '../settings.js';
import { MAX_QUEUE_PAIRS_PER_ENDPOINT } from './messages.js';
import { devicesIn, preferredForHostMemory, readPriorityMatrix } from './priority-matrix.js';

export interface MooncakeRdmaSettings {
  /** What the engine opens its devices with. */
  engine: RdmaOptions;
  /** What we offer first. A peer's refusal corrects it. */
  queuePairCount: number;
  /** A limit below the ports' own. */
  mtuBytes: number;
  /** Stands for our host inside NIC paths. */
  bindAddress: string | undefined;
  /** Our devices that are used while any of them works. Empty for all. */
  preferredDevices: string[];
  /** The devices of a peer that one of ours should talk to, if it has them. */
  peerDevicesFor: (device: string) => string[];
}

const MTU_CHOICES = [512, 1024, 2048, 4096];

const split = (list: string, separator: string): string[] => list.split(separator).flatMap((item) => item.trim() || []);

/** For the settings whose default Mooncake and NCCL write as -1. */
const automaticOrNumberIn = (env: Environment, name: string, maximum: number): number | undefined =>
  textIn(env, name) === '-1' ? undefined : numberIn(env, name, 0, maximum);

function readMtu(env: Environment): number {
  const text = textIn(env, 'MC_MTU') ?? '4096';
  const mtuBytes = MTU_CHOICES.find((choice) => String(choice) === text);
  if (mtuBytes === undefined) throw invalid('MC_MTU', `one of ${MTU_CHOICES.join(', ')}`, text);
  return mtuBytes;
}

/** Mooncake's 1 and 2 both mean wherever the card has it. */
function readRelaxedOrdering(env: Environment): boolean | undefined {
  const mode = numberIn(env, 'MC_IB_PCI_RELAXED_ORDERING', 0, 2);
  return mode === undefined ? undefined : mode > 0;
}

function readAffinity(env: Environment): MooncakeRdmaSettings['peerDevicesFor'] {
  // Mooncake asks only whether this one is set, so even "0" turns it on.
  const bySameName = env.MC_ENABLE_DEST_DEVICE_AFFINITY !== undefined;
  const flag = textIn(env, 'MC_ENABLE_HCA_PEER_AFFINITY') ?? '0';
  if (!/^(0|1|true|false)$/i.test(flag)) throw invalid('MC_ENABLE_HCA_PEER_AFFINITY', '0, 1, true or false', flag);
  if (/^(0|false)$/i.test(flag)) return (device) => (bySameName ? [device] : []);
  if (bySameName) {
    const message = 'MC_ENABLE_DEST_DEVICE_AFFINITY and MC_ENABLE_HCA_PEER_AFFINITY are both set';
    throw new FarlaneError('INVALID_ARGUMENT', message, { hint: 'Unset one. Mooncake ignores both in this case.' });
  }
  const rules = new Map<string, string[]>();
  for (const rule of split(env.MC_NIC_PEER_AFFINITY ?? '', ';')) {
    const [, device, list = ''] = /^([^=]+?)\s*=(.*)$/.exec(rule) ?? [];
    const peerDevices = split(list, ',');
    if (!device || peerDevices.length === 0)
      throw invalid('each rule of MC_NIC_PEER_AFFINITY', "of the form 'mlx5_0=mlx5_1,mlx5_2'", rule);
    rules.set(device, [...(rules.get(device) ?? []), ...peerDevices]);
  }
  return (device) => rules.get(device) ?? [];
}

/** The engine's own options win over the environment, and a matrix wins over `MC_TE_FILTERS`, as in Mooncake. */
export async function readRdmaSettings(
  env: Environment,
  { priorityMatrix }: { priorityMatrix?: string },
  options: RdmaOptions,
): Promise<MooncakeRdmaSettings> {
  const path = priorityMatrix ?? textIn(env, 'MC_CUSTOM_TOPO_JSON');
  const source = priorityMatrix === undefined ? 'MC_CUSTOM_TOPO_JSON' : 'priorityMatrix';
  const matrix = path === undefined ? undefined : await readPriorityMatrix(path, source);
  const allowed = matrix ? devicesIn(matrix) : split(env.MC_TE_FILTERS ?? '', ',');
  const gidVariable = textIn(env, 'MC_GID_INDEX') === undefined ? 'NCCL_IB_GID_INDEX' : 'MC_GID_INDEX';
  return {
    engine: {
      ...options,
      allowedDevices: options.devices || allowed.length === 0 ? undefined : allowed,
      defaultPort: numberIn(env, 'MC_IB_PORT', 1, 255),
      gidIndex: options.gidIndex ?? automaticOrNumberIn(env, gidVariable, 255),
      trafficClass: options.trafficClass ?? automaticOrNumberIn(env, 'MC_IB_TC', 255),
      serviceLevel: options.serviceLevel ?? automaticOrNumberIn(env, 'MC_IB_SL', 15),
      relaxedOrdering: options.relaxedOrdering ?? readRelaxedOrdering(env),
      partitionKeyIndex: numberIn(env, 'MC_PKEY_INDEX', 0, 65535),
    },
    queuePairCount: numberIn(env, 'MC_NUM_QP_PER_EP', 1, MAX_QUEUE_PAIRS_PER_ENDPOINT) ?? 2,
    mtuBytes: readMtu(env),
    bindAddress: textIn(env, 'MC_RDMA_BIND_ADDRESS'),
    preferredDevices: matrix ? preferredForHostMemory(matrix) : [],
    peerDevicesFor: readAffinity(env),
  };
}
