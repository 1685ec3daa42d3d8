import {
  checkWaitOptions,
  Deadline,
  FarlaneError,
  listOf,
  OptionNames,
  parseAddress,
  text,
  type WaitOptions,
} from '../../core/index.js';
import { checkEnvironment } from './environment.js';
import { checkGpuDirect } from './gpus.js';
import { readCopy } from './host.js';
import { checkPorts } from './port-checks.js';
import type { DoctorReport, Severity } from './report.js';
import { describePort, keepNamed, selectPorts } from './selection.js';

export interface DoctorOptions extends WaitOptions {
  /** The address of another engine, such as a `farlane serve`. Every pair of ports is tried. */
  peer?: string;
  /** The peer's secret. */
  secret?: string | Uint8Array;
  /** A copy of `/sys`, to judge in place of this host. */
  sysfs?: string;
  /** RDMA devices, such as `mlx5_0`, or `mlx5_0:2` for one port; by default all. */
  devices?: readonly string[];
}

const optionNames = OptionNames.of<DoctorOptions>()(['peer', 'secret', 'sysfs', 'devices', 'signal', 'timeoutMs']);
const SEVERITIES: Severity[] = ['error', 'warning', 'info'];
const MAX_PATH_LENGTH = 4096;

/** Checks this host, then the paths to a peer. What is wrong with either is a finding, and not a rejection. */
export async function doctor(options: DoctorOptions = {}): Promise<DoctorReport> {
  optionNames.check(options);
  checkWaitOptions(options);
  const { peer, sysfs, secret, devices } = options;
  if (devices !== undefined) listOf('devices', devices, (item) => text('each device', item, 64));
  const address = peer === undefined ? undefined : parseAddress('the peer', peer);
  if (address && sysfs !== undefined) {
    throw new FarlaneError('INVALID_ARGUMENT', 'a copy of sysfs cannot reach a peer: give only one of the two');
  }
  using deadline = new Deadline('the doctor', options);

  // What needs the addon is loaded late, so that a copy of sysfs, or a log, can be read where it does not load.
  const host =
    sysfs === undefined
      ? await deadline.race((await import('./this-host.js')).readThisHost())
      : readCopy(text('sysfs', sysfs, MAX_PATH_LENGTH));
  const ports = keepNamed(host.ports, devices);
  const usable = selectPorts(ports);
  const remote =
    address && (await (await import('./peer.js')).checkPeer({ address, secret, devices, ports }, deadline));
  const findings = [
    ...host.findings,
    ...checkPorts(host.root, ports, usable),
    ...checkGpuDirect(host.root, usable, host.dmabufSupport),
    ...(sysfs === undefined ? checkEnvironment(process.env, host.ports, selectPorts(host.ports)) : []),
    ...(remote?.findings ?? []),
  ];
  return {
    selected: usable.map(({ device, port, gid }) => ({ device, port, gidIndex: gid.index })),
    findings: SEVERITIES.flatMap((severity) => findings.filter((each) => each.severity === severity)),
    paths: remote?.paths ?? [],
    ports: ports.map(describePort),
    transports: remote?.transports ?? [],
  };
}
