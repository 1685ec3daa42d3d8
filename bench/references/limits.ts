import { fileURLToPath } from 'node:url';
import { Program, runProgram } from '../../test/support/programs.js';
import type { Report, Series, SeriesInfo } from '../report.js';

const SOURCE = fileURLToPath(new URL('../../../bench/limits.c', import.meta.url));
const BINARY = fileURLToPath(new URL('../limits', import.meta.url));

const cases = {
  memcpyGBps: { label: 'memcpy', unit: 'GB/s', method: '1 MiB blocks over 1 GiB, one thread' },
  memcpyPagesGBps: { label: 'memcpy', unit: 'GB/s', method: '4 KiB pages scattered over 1 GiB, one thread' },
  streamingStoresGBps: { label: 'streaming stores', unit: 'GB/s', method: 'over 1 GiB, one thread' },
  streamingStoresTwoThreadsGBps: { label: 'streaming stores x2', unit: 'GB/s', method: 'over 1 GiB, two threads' },
  tcpGBps: { label: 'bare socket', unit: 'GB/s', method: '1 MiB sends over 1 GiB, one connection, no replies' },
  tcpPagesGBps: {
    label: 'bare socket',
    unit: 'GB/s',
    method: '128 x 4 KiB a sendmsg, scattered over 1 GiB, one connection, no replies',
  },
  tcpRoundTripUs: { label: 'TCP round trip', unit: 'µs', method: '64 bytes each way, blocking sockets, mean' },
} satisfies Record<string, SeriesInfo>;

export type LimitCase = keyof typeof cases;

/** The ceilings of `limits.c`. One process serves every round, because touching its memory takes longer than a case. */
export class Limits implements AsyncDisposable {
  readonly #program = new Program([BINARY, '-']);
  #asked = 0;

  static async start(): Promise<Limits> {
    await runProgram([process.env.CC ?? 'cc', '-O2', '-pthread', SOURCE, '-o', BINARY]);
    return new Limits();
  }

  measure(report: Report, name: LimitCase): Series {
    return report.measure(cases[name], async () => (await this.#ask(name))[name]!);
  }

  async #ask(name: string): Promise<Record<string, number>> {
    const index = this.#asked++;
    this.#program.sendLine(name);
    const line = await this.#program.until(({ stdout }) => stdout.split('\n').slice(0, -1)[index]);
    return JSON.parse(line) as Record<string, number>;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#program[Symbol.asyncDispose]();
  }
}
