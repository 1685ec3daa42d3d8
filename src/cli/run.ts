import { CommanderError } from 'commander';
import { EXIT_WRONG_CALL, reportFailure } from './failure.js';
import { takeOverOutput } from './output.js';
import { createProgram } from './program.js';

async function parse(words: string[]): Promise<void> {
  const wanted = words[0] === 'help' ? words[1] : words[0];
  const program = createProgram((name) => name === wanted);
  // Commander's `help` looks only one level down, so `help graph query` becomes `graph help query`.
  const group = words[0] === 'help' && words.length > 2 && program.commands.find((each) => each.name() === wanted);
  const isNested = group && group.commands.length > 0;
  await program.parseAsync(isNested ? [wanted!, 'help', ...words.slice(2)] : words, { from: 'user' });
}

/** Runs a command line, and sets the exit status. */
export async function runCommand(words: string[]): Promise<void> {
  // An empty variable counts as unset, but commander would take it for a value.
  if (process.env.FARLANE_METADATA === '') delete process.env.FARLANE_METADATA;
  takeOverOutput();
  try {
    await parse(words);
  } catch (error) {
    // Commander has printed its own message.
    if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : EXIT_WRONG_CALL;
    else process.exitCode = reportFailure(error);
  }
}
