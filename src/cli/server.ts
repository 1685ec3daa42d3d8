// What every command that serves has in common.
import { setFlagsFromString } from 'node:v8';
import { formatAddress, isLoopback, parseAddress } from '../core/index.js';
import { CommandError, type Failure } from './failure.js';
import type { ListenFlags } from './options.js';
import { printNote } from './output.js';

/**
 * For a command whose code runs once for each large batch. Node 20 would leave that code unoptimized for thousands of
 * calls. Later releases have a compiler for just that, and lack these flags.
 */
export function optimizeSooner(): void {
  if (!process.versions.node.startsWith('20.')) return;
  setFlagsFromString('--interrupt-budget=8000 --baseline-batch-compilation-threshold=0');
}

/** Resolves on the first SIGINT or SIGTERM. A second one ends the process at once, in case closing hangs. */
export function stopRequested(): Promise<void> {
  return new Promise((resolve) => {
    const stop = (): void => {
      process.off('SIGINT', stop).off('SIGTERM', stop);
      resolve();
    };
    process.on('SIGINT', stop).on('SIGTERM', stop);
  });
}

/** The same, for a command with work to give up. That work rejects with the failure. */
export function stopSignal(failure: Failure): { signal: AbortSignal; stopped: Promise<void> } {
  const controller = new AbortController();
  const stopped = stopRequested().then(() => controller.abort(new CommandError(failure)));
  return { signal: controller.signal, stopped };
}

/** An advertised address says nothing of who can connect, so then `listen` decides. */
export function isLocalOnly(address: string, { listen, advertise }: ListenFlags): boolean {
  if (advertise === undefined) return address.startsWith('unix:') || isLoopback(address);
  return listen === undefined || isLoopback(formatAddress(parseAddress('--listen', listen)));
}

/** Says how to let other hosts in, or that anyone can get in. */
export function adviseOnReach(
  address: string,
  settings: ListenFlags & { secret?: string | false; mooncake?: boolean },
  port = 7000,
): void {
  const { secret, mooncake } = settings;
  const isLocal = isLocalOnly(address, settings);
  if (mooncake) {
    const reach = isLocal ? `Only this host can connect. To let others in, add --listen :${port}. ` : '';
    printNote(`${reach}Mooncake's protocol has no authentication: anyone who can reach its two ports can connect.`);
  } else if (isLocal) {
    printNote(
      `Only this host can connect. To let others in, add --listen :${port} and set FARLANE_SECRET on both sides.`,
    );
  } else if (!secret) {
    printNote('Anyone who can reach this port can connect. Set FARLANE_SECRET on both sides to keep others out.');
  }
}
