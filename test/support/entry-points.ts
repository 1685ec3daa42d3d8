import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { projectRoot } from './requirements.js';

const { exports } = JSON.parse(readFileSync(join(projectRoot, 'package.json'), 'utf8')) as { exports: object };

/** The names that a user can import. */
export const entryPoints = Object.keys(exports).flatMap((path) =>
  path.endsWith('.json') ? [] : [join('farlane', path)],
);
