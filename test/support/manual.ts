import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { projectRoot } from './requirements.js';

/** The first block in that language on a page of the manual, or the first after the heading. */
export function manualBlock(page: string, language: string, heading?: string): string {
  const text = readFileSync(join(projectRoot, 'docs', page), 'utf8');
  const section = heading === undefined ? text : text.split(`# ${heading}\n`)[1];
  const block = section?.split(`\`\`\`${language}\n`)[1]?.split('```')[0];
  assert.ok(block, `${page} has no ${language} block${heading ? ` under "${heading}"` : ''}`);
  return block;
}
