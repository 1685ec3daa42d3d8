import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { projectRoot } from './requirements.js';

/** All of a page of the manual, or from a heading up to the next. */
export function manualText(page: string, heading?: string): string {
  const text = readFileSync(join(projectRoot, 'docs', page), 'utf8');
  const section = heading === undefined ? text : text.split(`# ${heading}\n`)[1]?.split('\n##')[0];
  assert.ok(section, `${page} has no heading "${heading}"`);
  return section;
}

/** The first block in that language. */
export function manualBlock(page: string, language: string, heading?: string): string {
  const block = manualText(page, heading).split(`\`\`\`${language}\n`)[1]?.split('```')[0];
  assert.ok(block, `${page} has no ${language} block${heading ? ` under "${heading}"` : ''}`);
  return block;
}

/** The README's program whose first line names it so, with `address` in place of its own. */
export function readmeProgram(name: string, address: string): string {
  const readme = readFileSync(join(projectRoot, 'README.md'), 'utf8');
  const program = new RegExp(`\n(?://|#) ${name}\n([^]*?)\`\`\``).exec(readme)?.[1];
  assert.ok(program, `the README has no program ${name}`);
  return program.replace(/127\.0\.0\.1:\d+/, address);
}
