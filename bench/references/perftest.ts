import { readFileSync } from 'node:fs';
import type { Operation } from '#src/cli/load/target.js';
import { MIB } from '#src/cli/units.js';
import { Program, runProgram } from '../../test/support/programs.js';

const TCP_LISTEN_STATE = '0A';

/** The guest's IPv4 GID. */
const GID_INDEX = 1;

// A port that has just been used stays busy for a while.
let nextPort = 18_515;

export interface PerftestLoad {
  readonly op: Operation;
  readonly blockBytes: number;
  readonly requestsInFlight: number;
  readonly requestCount: number;
  readonly devices: { readonly initiator: string; readonly target: string };
}

function isListening(port: number): boolean {
  const suffix = `:${port.toString(16).toUpperCase().padStart(4, '0')}`;
  const sockets = ['tcp', 'tcp6'].flatMap((table) => readFileSync(`/proc/net/${table}`, 'utf8').split('\n'));
  return sockets.some((line) => {
    const [, local, , state] = line.trim().split(/\s+/);
    return local?.endsWith(suffix) && state === TCP_LISTEN_STATE;
  });
}

/** Runs both ends of `ib_read_bw` or `ib_write_bw`, and returns bytes a second. Only for the guest: it listens openly. */
export async function runPerftest(load: PerftestLoad): Promise<number> {
  const port = nextPort++;
  const command = [
    `ib_${load.op}_bw`,
    `--port=${port}`,
    `--gid-index=${GID_INDEX}`,
    `--size=${load.blockBytes}`,
    `--tx-depth=${load.requestsInFlight}`,
    `--iters=${load.requestCount}`,
    '--CPU-freq',
    '--noPeak',
  ];
  await using server = new Program([...command, `--ib-dev=${load.devices.target}`]);
  await server.until(() => isListening(port) || undefined);
  const { stdout } = await runProgram([...command, `--ib-dev=${load.devices.initiator}`, '127.0.0.1']);
  // The columns are bytes, iterations, peak and average. It writes MB and means MiB.
  const average = new RegExp(`^\\s*${load.blockBytes}\\s+\\d+\\s+[\\d.]+\\s+([\\d.]+)`, 'm').exec(stdout)?.[1];
  if (!average) throw new Error(`${command[0]} printed no result:\n${stdout}`);
  return Number(average) * MIB;
}
