import { Engine, type Peer, type Region, type Transport } from 'farlane';
import { runCalls, type RunResult } from '#src/cli/load/run-calls.js';
import { randomSecret, SecondProcess } from '#src/cli/load/second-process.js';
import { openTargetRegion, OPERATIONS } from '#src/cli/load/target.js';
import { describeShape, type Shape, Workload } from '#src/cli/load/workload.js';
import type { Report, Series } from './report.js';

const WARM_UP_SHARE = 0.5;

export interface RigOptions {
  readonly transport: Transport;
  readonly sizeBytes: number;
  readonly devices?: { readonly initiator: string; readonly target: string };
}

export interface Load extends Shape {
  readonly concurrency: number;
}

/** What to make of a run. */
export interface Metric {
  readonly unit: string;
  readonly of: (run: RunResult, load: Load) => number;
}

export interface Throughput extends Metric {
  readonly unitBytes: number;
}

function throughput(unit: string, unitBytes: number): Throughput {
  return { unit, unitBytes, of: (run, load) => (run.calls * load.batch * load.blockBytes) / run.seconds / unitBytes };
}

export const GIGABYTES_A_SECOND = throughput('GB/s', 1e9);
export const MEGABYTES_A_SECOND = throughput('MB/s', 1e6);

/** Adds a series for this load. The bytes of every sample are checked, outside its time. */
export async function measureWorkload(
  report: Report,
  workload: Workload,
  { label, load, metric }: { label: string; load: Load; metric: Metric },
): Promise<Series> {
  const { seconds } = report.settings;
  const { concurrency } = load;
  await workload.warmUp({ seconds: seconds * WARM_UP_SHARE, concurrency });
  return report.measure({ label, unit: metric.unit, method: describeShape(load, concurrency) }, async () => {
    workload.reset();
    const run = await runCalls(workload.call, { seconds, concurrency });
    await workload.check();
    return metric.of(run, load);
  });
}

/** An engine in this process, connected over one transport to a target in a second. */
export class Rig implements AsyncDisposable {
  private constructor(
    private readonly engine: Engine,
    private readonly target: SecondProcess,
    private readonly peer: Peer,
    private readonly local: Region,
  ) {}

  static async start({ transport, sizeBytes, devices }: RigOptions): Promise<Rig> {
    const settings = { transports: [transport], secret: randomSecret() };
    const engine = await Engine.start({ ...settings, devices: devices && [devices.initiator] });
    let target: SecondProcess | undefined;
    try {
      const targetSettings = { ...settings, devices: devices && [devices.target] };
      target = await SecondProcess.start({ engine: targetSettings, sizeBytes, operations: OPERATIONS });
      return new Rig(engine, target, await engine.connect(target.address), await engine.allocate(sizeBytes));
    } catch (error) {
      await Promise.allSettled([engine.close(), target?.close()]);
      throw error;
    }
  }

  async workload(shape: Shape): Promise<Workload> {
    return new Workload(this.local, await openTargetRegion(this.peer, shape.op), shape);
  }

  async measure(report: Report, label: string, load: Load, metric: Metric): Promise<Series> {
    return measureWorkload(report, await this.workload(load), { label, load, metric });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.engine.close().finally(() => this.target.close());
  }
}
