import { randomUUID } from 'node:crypto';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { after, before, describe, type TestContext } from 'node:test';
import { Deadline } from '#src/core/deadline.js';
import type { Diagnostic } from '#src/core/diagnostics.js';
import type { Cluster } from '#src/metadata/cluster.js';
import { readMetadata, type MetadataOption, type MetadataOptions } from '#src/metadata/options.js';
// Loading it blocks the event loop, and with that the HTTP server of a test that is already running.
import '#src/metadata/redis-store.js';
import { openBareCluster } from '../support/clusters.js';
import {
  needsService,
  serviceKinds,
  startMetadataServer,
  type MetadataServer,
  type ServiceKind,
} from '../support/metadata-servers.js';
import { waitUntil } from '../support/waiting.js';

/** Every call of the layer has limits of its own. */
export const noLimit = new Deadline('a test');
/** The shortest that etcd gives. */
export const LEASE_MS = 1000;
/** For tests that are not about expiry, so that a busy machine cannot fail them. */
const LASTING_LEASE_MS = 600_000;
export const alive = () => Promise.resolve('member' as const);
export const unreachable = () => Promise.resolve('nobody' as const);

/** Closed when the test ends. */
export async function openCluster(context: TestContext, metadata: MetadataOption, engineId: string = randomUUID()) {
  const cluster = await openBareCluster(readMetadata(metadata), engineId);
  context.after(() => cluster.close(noLimit));
  return cluster;
}

export async function valueOf(cluster: Cluster, key: string) {
  return (await cluster.store.get(key, noLimit))?.value;
}

export function waitForValue(cluster: Cluster, key: string, value: string | undefined) {
  return waitUntil(`${key} is ${value}`, async () => (await valueOf(cluster, key).catch(() => null)) === value);
}

/**
 * The tests of a service run at once on one server, since they mostly wait. Each takes a prefix of its own. More than two
 * services at a time would crowd the event loop of a busy host.
 */
export function describeServices(title: string, define: (kind: ServiceKind, fresh: () => MetadataOptions) => void) {
  describe(title, { concurrency: 2 }, () => {
    for (const kind of serviceKinds) {
      describe(kind, { ...needsService(kind), concurrency: true }, () => {
        let server: MetadataServer;
        before(async () => (server = await startMetadataServer(kind)));
        after(() => server.stop());
        define(kind, () => ({ ...server.options, prefix: randomUUID(), leaseMs: LASTING_LEASE_MS }));
      });
    }
  });
}

export function recordDiagnostics(context: TestContext, kind: string, engineId: string) {
  const reasons: string[] = [];
  const record = (event: unknown) => {
    if ((event as Diagnostic).engineId === engineId) reasons.push((event as Diagnostic).reason);
  };
  subscribe(`farlane:${kind}`, record);
  context.after(() => unsubscribe(`farlane:${kind}`, record));
  return reasons;
}
