// Other projects' servers listen on every interface with no authentication, so they get a network with no way out.
import { networkInterfaces } from 'node:os';
import { describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { TIED_TO_PARENT } from './programs.js';
import { relayTests } from './relay.js';
import { needs, type Requirement } from './requirements.js';

const MARK = 'FARLANE_OWN_NETWORK';

/** Runs the command that follows it in a new network namespace that holds only loopback. */
export const IN_OWN_NETWORK = [
  ...['unshare', '--map-root-user', '--net', ...TIED_TO_PARENT, 'env', `${MARK}=1`],
  ...['sh', '-c', 'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$@"', 'sh'],
];

/** Whether this process runs under `IN_OWN_NETWORK`, or in the Soft-RoCE guest, which has no network card. */
export function isCutOff(): boolean {
  const addresses = Object.values(networkInterfaces()).flat();
  if (process.env[MARK]) return addresses.every((address) => address?.internal);
  return process.env.RDMA_VM_OUT !== undefined && 'v0' in networkInterfaces();
}

/** Like `describe`, but runs the whole of `file`, which is the caller's `import.meta.url`, again in its own network. */
export async function describeInOwnNetwork(
  title: string,
  { file, requirements }: { file: string; requirements: Requirement[] },
  declare: () => void,
): Promise<void> {
  const { skip } = needs(...requirements, 'iproute2');
  if (skip) return test(title, { skip });
  if (process.env[MARK]) return describe(title, declare);
  await relayTests(IN_OWN_NETWORK, [fileURLToPath(file)]);
}
