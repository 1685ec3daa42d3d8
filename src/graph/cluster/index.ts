import { Deadline, STALL_LIMIT_MS, within } from '../../core/index.js';
import type { Backend } from '../storage/backend.js';
import type { ClusterOptions, GraphOptions } from '../types.js';
import { ClusterBackend } from './cluster-backend.js';
import { readClusterOptions } from './options.js';

/** Resolves once all members have met, and agree on who they are. By default the folder may take as long as it needs. */
export async function openCluster(
  options: ClusterOptions,
  deadline: Deadline,
  { path, processMemoryBytes, timeoutMs }: Pick<GraphOptions, 'path' | 'processMemoryBytes' | 'timeoutMs'> = {},
): Promise<Backend> {
  const settings = { ...readClusterOptions(options), processMemoryBytes };
  const folder =
    path === undefined
      ? undefined
      : await (await import('./node-folder.js')).NodeFolder.open(path, settings.name, settings.memberCount, deadline);
  let backend: ClusterBackend | undefined;
  try {
    const joining = (backend = new ClusterBackend(settings, folder));
    const limitMs = timeoutMs === undefined ? STALL_LIMIT_MS : Infinity;
    await within(deadline, 'joining the cluster', limitMs, (limit) => joining.join(limit));
    return backend;
  } catch (error) {
    using patient = new Deadline('leaving the cluster');
    await (backend ?? folder)?.close(patient);
    throw error;
  }
}
