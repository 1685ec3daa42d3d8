import { fileURLToPath } from 'node:url';
import { Adapter } from 'farlane/verbs';
import { runCalls } from '#src/cli/load/run-calls.js';
import { Program } from '../test/support/programs.js';

const TARGET_SCRIPT = fileURLToPath(new URL('./verbs-target-main.js', import.meta.url));
const CHECK_STRIDE_BYTES = 1024;

export interface VerbsLoad {
  readonly blockBytes: number;
  readonly batch: number;
  readonly devices: { readonly initiator: string; readonly target: string };
}

export interface VerbsReads extends AsyncDisposable {
  /** Returns bytes a second. A word of every KiB is checked, outside the time. */
  sample(seconds: number): Promise<number>;
}

/** Batched reads through farlane/verbs from a second process, one batch at a time. */
export async function startVerbsReads({ blockBytes, batch, devices }: VerbsLoad): Promise<VerbsReads> {
  const sizeBytes = blockBytes * batch;
  const target = new Program([process.execPath, TARGET_SCRIPT, devices.target, String(sizeBytes)]);
  const address = await target.until(({ stdout }) => /listening on (\S+)\n/.exec(stdout)?.[1]);
  const adapter = await Adapter.open({ device: devices.initiator });
  const connection = await adapter.connect(address);
  const [local, remote] = [await adapter.allocate(sizeBytes), await connection.region('source')];
  const reads = Array.from({ length: batch }, (_, block) => {
    const remoteOffset = block * blockBytes;
    return { op: 'read', local: local.span(remoteOffset, blockBytes), remote, remoteOffset } as const;
  });
  await connection.batch(reads);
  return {
    async sample(seconds) {
      const bytes = local.view().fill(0xff);
      const run = await runCalls(() => connection.batch(reads), { seconds, concurrency: 1 });
      for (let offset = 0; offset < sizeBytes; offset += CHECK_STRIDE_BYTES) {
        if (bytes.readUInt32LE(offset) !== offset)
          throw new Error(`the word at ${offset} is not the one that was sent`);
      }
      return (run.calls * sizeBytes) / run.seconds;
    },
    async [Symbol.asyncDispose]() {
      await adapter.close();
      await target[Symbol.asyncDispose]();
    },
  };
}
