// What the commands of the checkpoint store have in common.
import type { Command } from 'commander';
import { Store } from '../../store/index.js';
import { Engine } from '../../transfer/index.js';
import { wrongCall } from '../failure.js';
import {
  addToList,
  advertiseOption,
  engineSettings,
  listenOption,
  type ClusterFlags,
  type EngineFlags,
  type ListenFlags,
} from '../options.js';
import { printBesideJson } from '../output.js';
import type { Progress } from '../progress.js';
import { adviseOnReach } from '../server.js';

/** What peers that are still fetching get after a signal. They can go on from other holders, or resume later. */
const STOP_GRACE_MS = 1000;

export interface StoreFlags extends EngineFlags, ClusterFlags, ListenFlags {
  readonly json?: boolean;
}

export interface SourceFlags extends StoreFlags {
  readonly from?: string[];
}

export interface Work {
  readonly node: StoreNode;
  readonly bar: Progress;
  readonly signal: AbortSignal;
}

export const addListenOptions = (command: Command): Command =>
  command.addOption(listenOption()).addOption(advertiseOption());

export function addFromOption(command: Command): Command {
  return command.option('--from <peer>', 'the address or name of a holder; may be repeated', addToList);
}

export function requireSource({ from, metadata }: SourceFlags): void {
  if (from || metadata !== undefined) return;
  const hint = 'Name a holder with --from HOST:PORT, or a catalogue with --metadata URL.';
  throw wrongCall('there is nowhere to look for checkpoints', hint);
}

/** An engine and its store. */
export class StoreNode implements AsyncDisposable {
  private constructor(
    readonly engine: Engine,
    readonly store: Store,
    private readonly flags: StoreFlags,
  ) {}

  static async start(flags: StoreFlags, signal?: AbortSignal): Promise<StoreNode> {
    const { listen, advertise, metadata, mooncake } = flags;
    const engine = await Engine.start({ ...engineSettings(flags), listen, advertise, metadata, mooncake, signal });
    try {
      return new StoreNode(engine, await Store.open(engine), flags);
    } catch (error) {
      await engine.close();
      throw error;
    }
  }

  announce(): void {
    const { flags, engine } = this;
    printBesideJson(`listening on ${engine.address}`, flags);
    adviseOnReach(engine.address, { ...flags, ...engineSettings(flags) });
  }

  /** For a command whose own work is done. It may hold the only copy of a shard that others still need. */
  async finishServing(bar: Progress, signal: AbortSignal): Promise<void> {
    bar.show('serving those who are still pulling');
    await this.store.close({ signal }).catch((error: unknown) => {
      if (error !== signal.reason) throw error;
    });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.engine.close({ timeoutMs: STOP_GRACE_MS });
  }
}
