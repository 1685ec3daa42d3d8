import type { Command } from 'commander';
import { addToList } from '../options.js';
import { drawOn } from '../store/progress-text.js';
import { addTakingOptions, runTaking, type TakingFlags } from '../store/taking.js';

export function define(command: Command): void {
  command
    .description('Copy the latest version of NAME into DIR, moving only what differs, and share it with other pullers.')
    .argument('<name>', 'the name that was published')
    .argument('<dir>', 'the folder to fill; it is made if need be')
    .option('--only <path>', "take only this file, folder or pattern, such as '*.json'; may be repeated", addToList);
  addTakingOptions(command).action(pull);
}

function pull(name: string, folder: string, flags: TakingFlags): Promise<void> {
  const { from, step, only, share, allowOlder, countAs } = flags;
  return runTaking(name, flags, {
    interruption: {
      message: 'stopped before the pull was complete',
      hint: 'What has arrived is kept, and the same command goes on from there.',
    },
    async take({ node, bar, signal }) {
      const options = { from, step, only, share, allowOlder, countAs, signal, onProgress: drawOn(bar) };
      return { receipt: await node.store.pull(name, folder, options), what: 'pulled' };
    },
  });
}
