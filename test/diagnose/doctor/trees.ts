import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import type { TestContext } from 'node:test';
import type { DoctorReport } from 'farlane/diagnose';

export interface TablePort {
  name: string;
  port?: number;
  state?: string;
  linkLayer?: string;
  activeMtu?: number;
  gids: { index: number; gid: string; type: string | null; netdev: string | null }[];
}

/** Contents by path. */
export type Files = Record<string, string>;

const STATES: Record<string, string> = { DOWN: '1: DOWN', INIT: '2: INIT', ACTIVE: '4: ACTIVE' };
const SLOTS = 12;

export function filesOf(ports: TablePort[]): Files {
  const files: Files = {};
  for (const { name, port = 1, state = 'ACTIVE', linkLayer = 'Ethernet', activeMtu = 4096, gids } of ports) {
    const folder = `class/infiniband/${name}/ports/${port}`;
    files[`class/infiniband/${name}/node_type`] = '1: CA';
    files[`${folder}/state`] = STATES[state]!;
    files[`${folder}/link_layer`] = linkLayer;
    for (let index = 0; index < SLOTS; index++) files[`${folder}/gids/${index}`] = Array(8).fill('0000').join(':');
    for (const { index, gid, type, netdev } of gids) {
      files[`${folder}/gids/${index}`] = gid;
      if (type) files[`${folder}/gid_attrs/types/${index}`] = type;
      if (netdev) files[`${folder}/gid_attrs/ndevs/${index}`] = netdev;
      if (netdev) files[`class/net/${netdev}/mtu`] = activeMtu === 4096 ? '9000' : '1500';
    }
  }
  return files;
}

/** A port whose best entry is 3. */
export function rocePort(name: string, rest: Partial<TablePort> = {}): TablePort {
  const addresses = ['fe80:0000:0000:0000:0200:5eff:fe00:5301', '0000:0000:0000:0000:0000:ffff:c000:0206'];
  const gids = addresses
    .flatMap((gid) => ['IB/RoCE v1', 'RoCE v2'].map((type) => ({ gid, type, netdev: `net-${name}` })))
    .map((entry, index) => ({ ...entry, index }));
  return { name, gids, ...rest };
}

export function writeTree(context: TestContext, files: Files, encode = (text: string): string | Buffer => `${text}\n`) {
  const root = mkdtempSync(join(tmpdir(), 'farlane-sysfs-'));
  context.after(() => rmSync(root, { recursive: true }));
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), encode(text));
  }
  return root;
}

/** Errors and warnings, as `severity cause`. */
export function problemsOf({ findings }: Pick<DoctorReport, 'findings'>): string[] {
  return findings.filter(({ severity }) => severity !== 'info').map(({ severity, cause }) => `${severity} ${cause}`);
}

/** Each path as `local remote outcome`. */
export function matrixOf({ paths }: DoctorReport): string[] {
  return paths.map(({ local, remote, ok, failedStep }) => `${local} ${remote} ${ok ? 'ok' : failedStep}`);
}
