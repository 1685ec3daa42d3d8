// Writes interface.txt: all that a release promises to keep, from the built package. Build first.
//   --print   prints it instead
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { createProgram } from '../dist/cli/program.js';
import { describeTypes } from './lib/describe-types.js';
import { root } from './lib/files.js';

function describeOption({ flags, argChoices, defaultValue, defaultValueDescription, envVar, mandatory }) {
  const notes = [
    mandatory && 'required',
    argChoices && `one of ${argChoices.join(', ')}`,
    defaultValue !== undefined && `by default ${defaultValueDescription ?? JSON.stringify(defaultValue)}`,
    envVar && `or ${envVar}`,
  ].filter(Boolean);
  return `  ${flags}${notes.length > 0 ? ` (${notes.join('; ')})` : ''}`;
}

function describeCommand(command, outerName = '') {
  const name = `${outerName} ${command.name()}`.trim();
  const words = command.registeredArguments.map((argument) => {
    const word = `${argument.name()}${argument.variadic ? '...' : ''}`;
    return argument.required ? `<${word}>` : `[${word}]`;
  });
  const own = [[name, ...words].join(' '), ...command.options.map(describeOption).sort()].join('\n');
  return [own, ...command.commands.flatMap((inner) => describeCommand(inner, name))];
}

const { name, exports } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
const entries = Object.entries(exports).flatMap(([path, { types }]) => (types ? [[join(name, path), types]] : []));
const report = [
  'Written by `npm run interface`. A test fails when it is out of date: see CONTRIBUTING.md.',
  describeTypes(Object.fromEntries(entries)),
  '# The command',
  ...describeCommand(createProgram(() => true)),
].join('\n\n');

if (parseArgs({ options: { print: { type: 'boolean' } } }).values.print) console.log(report);
else writeFileSync(join(root, 'interface.txt'), `${report}\n`);
