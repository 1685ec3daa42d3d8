import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { decodeText } from '../../core/index.js';

/** A folder of sysfs, or of a copy. Many files there fail to read by design, so a failure is the same as no file. */
export class Folder {
  readonly path: string;

  constructor(path: string) {
    this.path = path;
  }

  get exists(): boolean {
    return orUndefined(() => statSync(this.path).isDirectory()) ?? false;
  }

  at(relativePath: string): Folder {
    return new Folder(join(this.path, relativePath));
  }

  /** In the order in which libibverbs' devices are used: `mlx5_2` before `mlx5_10`. */
  names(): string[] {
    const names = (orUndefined(() => readdirSync(this.path)) ?? []).filter((name) => !name.startsWith('.'));
    return names.sort((left, right) => left.localeCompare(right, 'en', { numeric: true }));
  }

  numbers(): number[] {
    return this.names()
      .filter((name) => /^\d+$/.test(name))
      .map(Number);
  }

  bytes(relativePath: string): Buffer | undefined {
    const path = join(this.path, relativePath);
    // Reading a pipe would block for ever.
    return orUndefined(() => (statSync(path).isFile() ? readFileSync(path) : undefined));
  }

  text(relativePath: string): string | undefined {
    const bytes = this.bytes(relativePath);
    const text = bytes && decodeText(bytes, join(this.path, relativePath));
    // tar pads each file with zeros, to the 4096 bytes that sysfs claims for it.
    return text?.replaceAll('\0', '').trim() || undefined;
  }

  /** The number that the file starts with, as in `100 Gb/sec (4X EDR)`. */
  number(relativePath: string): number | undefined {
    const value = parseFloat(this.text(relativePath) ?? '');
    return Number.isFinite(value) ? value : undefined;
  }
}

function orUndefined<Value>(read: () => Value): Value | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
