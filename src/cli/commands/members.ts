import type { Command } from 'commander';
import type { Engine, Member } from '../../transfer/index.js';
import { serviceOption, startClientEngine } from '../cache/client.js';
import { addEngineOptions, labelOption, type EngineFlags, type LabelFlags } from '../options.js';
import { printJson, printNote, printResult, printTable } from '../output.js';
import { stopRequested } from '../server.js';

interface MembersFlags extends EngineFlags, LabelFlags {
  readonly metadata?: string;
  readonly watch?: boolean;
  readonly json?: boolean;
}

const statusNotes = {
  up: 'The metadata service is up.',
  down: 'The metadata service is down. The list stays as it is.',
  recovering: 'The metadata service is back. Members have one lease to publish again.',
};

export function define(command: Command): void {
  command
    .description('List the engines of a cluster, with their addresses and labels.')
    .addOption(serviceOption())
    .addOption(labelOption('list only members with this label; may be repeated'))
    .option('--watch', 'print the list again after each change, until stopped');
  addEngineOptions(command).option('--json', 'print each list as a line of JSON').action(listMembers);
}

function cellsOf({ id, name, address, labels }: Member): string[] {
  // A label with a space or a quote in it is quoted, so that it cannot pass for two.
  const shown = (text: string): string => (/[\s"=]/.test(text) ? JSON.stringify(text) : text);
  const pairs = Object.entries(labels).map(([key, value]) => `${shown(key)}=${shown(value)}`);
  return [name ?? '-', address, id, pairs.join(' ')];
}

function print(members: Member[], { json, label }: MembersFlags): void {
  if (json) printJson({ members });
  else if (members.length > 0) printTable([['name', 'address', 'id', 'labels'], ...members.map(cellsOf)]);
  else printNote(label ? 'No member has those labels.' : 'There are no members.');
}

async function watch(engine: Engine, flags: MembersFlags): Promise<void> {
  void stopRequested().then(() => engine.close());
  let hasBeenDown = false;
  const onStatus = (status: keyof typeof statusNotes): void => {
    hasBeenDown ||= status !== 'up';
    if (hasBeenDown) printNote(statusNotes[status]);
  };
  for await (const members of engine.watchMembers({ labels: flags.label, onStatus })) {
    print(members, flags);
    if (!flags.json) printResult();
  }
}

async function listMembers(flags: MembersFlags): Promise<void> {
  await using engine = await startClientEngine(flags);
  if (flags.watch) await watch(engine, flags);
  else print(await engine.members({ labels: flags.label }), flags);
}
