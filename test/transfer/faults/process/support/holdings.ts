import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { addon } from '#src/core/addon.js';
import { waitUntil } from '../../../../support/waiting.js';

/** What this process holds that an engine could leak. */
export function holdings() {
  return {
    descriptors: readdirSync('/proc/self/fd').length,
    threads: readdirSync('/proc/self/task').length,
    sharedMappings: readFileSync('/proc/self/maps', 'utf8').match(/ r.-s .*memfd:/g)?.length ?? 0,
    handles: addon.handleCount(),
  };
}

type Holdings = ReturnType<typeof holdings>;

export async function assertFallsTo(most: Holdings, measure: () => Promise<Holdings>): Promise<void> {
  let excess: [string, number][] = [];
  const isFreed = async () => {
    excess = Object.entries(await measure())
      .map(([kind, count]): [string, number] => [kind, count - most[kind as keyof Holdings]])
      .filter(([, count]) => count > 0);
    return excess.length === 0;
  };
  // What was leaked says more than the wait does.
  await waitUntil('all is freed', isFreed).finally(() => assert.deepEqual(excess, []));
}
