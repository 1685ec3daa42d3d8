import { channel } from 'node:diagnostics_channel';
import { debuglog } from 'node:util';
import { printable } from './errors.js';

const diagnosticKinds = ['connect', 'disconnect', 'refuse', 'fallback', 'retry', 'failover', 'recover'] as const;
export type DiagnosticKind = (typeof diagnosticKinds)[number];

export interface Diagnostic {
  engineId: string;
  /** The peer's address. */
  peer: string;
  transport?: string;
  reason: string;
}

// Node holds a channel only weakly, and when it collects one it can lose the subscribers of a later one of that name.
const channels = new Map(diagnosticKinds.map((kind) => [kind, channel(`farlane:${kind}`)]));
const debug = debuglog('farlane');

const countsByEngineId = new Map<string, Map<DiagnosticKind, number>>();

/** Counts the events of one engine by kind, until `stopCounting`. */
export function countEvents(engineId: string): ReadonlyMap<DiagnosticKind, number> {
  const counts = new Map(diagnosticKinds.map((kind) => [kind, 0]));
  countsByEngineId.set(engineId, counts);
  return counts;
}

export const stopCounting = (engineId: string): void => void countsByEngineId.delete(engineId);

/** Publishes on the diagnostics channel `farlane:KIND`, and prints under `NODE_DEBUG=farlane`. */
export function report(kind: DiagnosticKind, diagnostic: Diagnostic): void {
  const counts = countsByEngineId.get(diagnostic.engineId);
  counts?.set(kind, counts.get(kind)! + 1);
  channels.get(kind)!.publish(diagnostic);
  if (!debug.enabled) return;
  const over = diagnostic.transport === undefined ? '' : ` over ${diagnostic.transport}`;
  debug('%s', printable(`${kind} ${diagnostic.peer}${over}: ${diagnostic.reason}`));
}
