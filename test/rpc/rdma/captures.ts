import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { projectRoot } from '../../support/requirements.js';

/** The words of each line of a capture, without its comments. */
export function linesOf(name: string): string[][] {
  const lines = readFileSync(join(projectRoot, 'test/fixtures/brpc', `rdma-${name}`), 'utf8').split('\n');
  return lines.filter((line) => /^[<>]/.test(line)).map((line) => line.split(' '));
}

/** In order, whoever sent them. */
export const messagesOf = (name: string): Buffer[] => linesOf(`${name}.hex`).map(([, hex]) => Buffer.from(hex!, 'hex'));
