import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import type { TestContext } from 'node:test';
import type { Engine } from 'farlane';

interface Event {
  engineId: string;
  transport?: string;
  reason: string;
}

/** The engine's events of one kind from now on. The list grows as they come. */
export function watchEvents(
  context: TestContext,
  engine: Engine,
  kind: 'fallback' | 'retry' | 'failover' | 'recover',
): Event[] {
  const events: Event[] = [];
  const listener = (message: unknown) => {
    if ((message as Event).engineId === engine.id) events.push(message as Event);
  };
  subscribe(`farlane:${kind}`, listener);
  context.after(() => unsubscribe(`farlane:${kind}`, listener));
  return events;
}
