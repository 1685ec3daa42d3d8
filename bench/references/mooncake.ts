import { setTimeout } from 'node:timers/promises';
import type { Operation } from '#src/cli/load/target.js';
import { formatSize } from '#src/cli/units.js';
import { Program, runProgram, TIED_TO_PARENT } from '../../test/support/programs.js';

const ENVIRONMENT = { MC_TCP_ENABLE_CONNECTION_POOL: '1' };

/** Its target says that it listens before it has registered its buffer, and says nothing afterwards. */
const REGISTRATION_MS = { tcp: 100, rdma: 1000 };

// Mooncake listens on every interface with no authentication, so it gets a network that holds only loopback.
const NEW_NETWORK = ['unshare', '--map-root-user', '--net', ...TIED_TO_PARENT];
const WITH_LOOPBACK = ['sh', '-c', 'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$@"', 'sh'];

export interface MooncakeLoad {
  readonly op: Operation;
  readonly blockBytes: number;
  readonly batch: number;
  /** Each thread keeps one batch in flight. */
  readonly threads: number;
  readonly seconds: number;
  /** For RDMA. Only for the guest, which has no way out: the devices would not work in a new network. */
  readonly devices?: { readonly initiator: string; readonly target: string };
}

/** Each thread moves the same batch again and again. */
export function workingSetBytes({ blockBytes, batch, threads }: MooncakeLoad): number {
  return blockBytes * batch * threads;
}

export function describeMooncake(load: MooncakeLoad): string {
  const batches = `${load.batch} x ${formatSize(load.blockBytes)} a batch over ${formatSize(workingSetBytes(load))}`;
  return `${batches}, ${load.threads} in flight (a thread each)${load.devices ? '' : ', connection pool on'}`;
}

/** Runs a target and an initiator of `transfer_engine_bench`, and returns bytes a second. */
export async function runMooncake(path: string, load: MooncakeLoad): Promise<number> {
  const { devices } = load;
  const protocol = devices ? 'rdma' : 'tcp';
  // Its defaults for the metadata server and the segment are addresses on somebody's network: never leave them out.
  const command = (mode: 'initiator' | 'target', segment: string): string[] => [
    path,
    `--mode=${mode}`,
    '--metadata_server=P2PHANDSHAKE',
    `--segment_id=${segment}`,
    '--local_server_name=127.0.0.1',
    `--protocol=${protocol}`,
    `--buffer_size=${workingSetBytes(load)}`,
    ...(devices ? [`--device_name=${devices[mode]}`] : []),
  ];

  const isolate = devices ? [] : [...NEW_NETWORK, ...WITH_LOOPBACK];
  await using target = new Program([...isolate, ...command('target', '127.0.0.1')], ENVIRONMENT);
  const segment = await target.until(({ stderr }) => /listening on (127\.0\.0\.1:\d+)\s/.exec(stderr)?.[1]);
  await setTimeout(REGISTRATION_MS[protocol]);

  const enter = ['nsenter', `--target=${target.pid}`, '--user', '--net', '--preserve-credentials', ...TIED_TO_PARENT];
  const { stderr } = await runProgram(
    [
      ...(devices ? [] : enter),
      ...command('initiator', segment),
      `--operation=${load.op}`,
      `--block_size=${load.blockBytes}`,
      `--batch_size=${load.batch}`,
      `--threads=${load.threads}`,
      `--duration=${Math.ceil(load.seconds)}`,
      '--report_unit=KB',
    ],
    ENVIRONMENT,
  );
  const kilobytesPerSecond = /Test completed:.* throughput ([\d.]+) KB\/s/.exec(stderr)?.[1];
  if (!kilobytesPerSecond) throw new Error(`Mooncake printed no result:\n${stderr}`);
  return Number(kilobytesPerSecond) * 1000;
}
