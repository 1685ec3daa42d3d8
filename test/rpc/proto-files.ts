// The shop's schema, and .proto files that a test writes.
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { after } from 'node:test';
import { projectRoot } from '../support/requirements.js';

export const fixtures = join(projectRoot, 'test/fixtures/proto');
export const [shopSource, shopSet] = [join(fixtures, 'shop/shop.proto'), join(fixtures, 'shop.binpb')];
export const scratch = mkdtempSync(join(tmpdir(), 'farlane-rpc-'));
after(() => rmSync(scratch, { recursive: true }));

export function save(name: string, content: string | Buffer) {
  const path = join(scratch, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  return path;
}

export const fromWindows = (text: string) => Buffer.from(`\ufeff${text.replaceAll('\n', '\r\n')}`, 'utf16le');
