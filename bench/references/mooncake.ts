import { fileURLToPath } from 'node:url';
import type { Operation } from '#src/cli/load/target.js';
import { formatSize } from '#src/cli/units.js';
import { MooncakeTarget, runInitiator } from '../../test/support/mooncake-bench.js';
import { IN_OWN_NETWORK, isCutOff } from '../../test/support/own-network.js';
import { runProgram } from '../../test/support/programs.js';

const SCRIPT = fileURLToPath(new URL('./mooncake-main.js', import.meta.url));

export interface MooncakeLoad {
  readonly op: Operation;
  readonly blockBytes: number;
  readonly batch: number;
  /** Each thread keeps one batch in flight. */
  readonly threads: number;
  readonly seconds: number;
  /** Whether it keeps its TCP connections. By default it makes one for each request. */
  readonly pool: boolean;
  /** For RDMA. Only for the guest: the devices would not work in a new network. */
  readonly devices?: { readonly initiator: string; readonly target: string };
}

/** Each thread moves the same batch again and again. */
export function workingSetBytes({ blockBytes, batch, threads }: MooncakeLoad): number {
  return blockBytes * batch * threads;
}

export function describeMooncake(load: MooncakeLoad): string {
  const batches = `${load.batch} x ${formatSize(load.blockBytes)} a batch over ${formatSize(workingSetBytes(load))}`;
  const connections = load.pool ? ', connection pool on' : ', a connection for each request';
  return `${batches}, ${load.threads} in flight (a thread each)${load.devices ? '' : connections}`;
}

/** Runs the initiator of `transfer_engine_bench` against a target, and returns bytes a second. */
export async function runMooncakeAgainst(segment: string, path: string, load: MooncakeLoad): Promise<number> {
  const env = { MC_TCP_ENABLE_CONNECTION_POOL: load.pool ? '1' : undefined };
  const devices = load.devices && [load.devices.initiator];
  return (await runInitiator(load.op, { ...load, segment, path, devices, env })).bytesPerSecond;
}

/** The same against a target of its own, in a network that is cut off. */
export async function runMooncake(path: string, load: MooncakeLoad): Promise<number> {
  if (!isCutOff()) {
    const { stdout } = await runProgram([...IN_OWN_NETWORK, process.execPath, SCRIPT, path, JSON.stringify(load)]);
    return Number(stdout);
  }
  const devices = load.devices && [load.devices.target];
  await using target = await MooncakeTarget.start({ path, devices, bufferBytes: workingSetBytes(load) });
  return await runMooncakeAgainst(target.segment, path, load);
}
