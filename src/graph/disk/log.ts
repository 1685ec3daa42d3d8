import { randomInt } from 'node:crypto';
import { quote, type Deadline } from '../../core/index.js';
import type { Change } from '../storage/change.js';
import { damaged, DiskFile } from './disk-file.js';
import { decodeRecord, encodeRecord, hasRecordAfter, type LogPosition } from './log-records.js';

/** How far a log is known to be synced, and what tells it from every other. */
export interface LogSeal extends LogPosition {
  readonly salt: number;
}

/** Nothing on the disk tells a write that was cut off from one that was whole and was damaged before the head was synced. */
function warnOfTornWrite(path: string, start: number, end: number): void {
  process.emitWarning(
    `Farlane: an unfinished write of ${end - start} bytes was dropped from the end of ${quote(path)}`,
    {
      code: 'FARLANE_WRITE_DROPPED',
      detail:
        'A crash in the middle of a change leaves one, and that change had not resolved. But if the power failed and the disk has damaged its data too, changes of the last second may be missing.',
    },
  );
}

/** The changes since the flat arrays were written. It has a first record, even if that is empty, unless it was begun anew. */
export class Log {
  private constructor(
    readonly file: DiskFile,
    private readonly salt: number,
    private end: LogPosition = { byteLength: 0, checksum: 0 },
  ) {}

  static async create(path: string, changes: readonly Change[]): Promise<Log> {
    const log = new Log(await DiskFile.create(path), randomInt(2 ** 32));
    try {
      await log.append(changes);
      return log;
    } catch (error) {
      await log.close();
      throw error;
    }
  }

  /** Drops a torn last write with a warning, and syncs the rest. A log with any other damage is refused, and left as it is. */
  static async open(path: string, seal: LogSeal, deadline: Deadline): Promise<{ log: Log; changes: Change[] }> {
    const log = new Log(await DiskFile.open(path, 'r+'), seal.salt);
    try {
      return { log, changes: await log.#recover(seal, deadline) };
    } catch (error) {
      await log.close();
      throw error;
    }
  }

  get seal(): LogSeal {
    return { salt: this.salt, ...this.end };
  }

  /** After a failure, `dropUnsynced` must succeed before the next. */
  async append(changes: readonly Change[]): Promise<void> {
    const { record, end } = encodeRecord(changes, this.end, this.salt);
    await this.file.write(record, this.end.byteLength);
    await this.file.sync();
    this.end = end;
  }

  /** A log in the same file, for which none of these records counts. Its `dropUnsynced` takes them off the disk. */
  anew(): Log {
    return new Log(this.file, (this.salt + randomInt(1, 2 ** 32)) % 2 ** 32);
  }

  async dropUnsynced(): Promise<void> {
    await this.file.truncate(this.end.byteLength);
    await this.file.sync();
  }

  close(): Promise<void> {
    return this.file.close();
  }

  async #recover(seal: LogSeal, deadline: Deadline): Promise<Change[]> {
    const { file, salt } = this;
    const size = await file.size();
    if (size < seal.byteLength) {
      throw damaged(
        file.path,
        `has ${size} bytes, and ${seal.byteLength} were written: it is cut short, or another file`,
      );
    }
    const words = new Uint32Array(Math.floor(size / 4));
    await file.read(words, 0, deadline);
    const changes: Change[] = [];
    let [meetsSeal, lastStart] = [seal.byteLength === 0, 0];
    for (let end; (end = decodeRecord(words, this.end, salt, changes));) {
      meetsSeal ||= end.byteLength === seal.byteLength && end.checksum === seal.checksum;
      [lastStart, this.end] = [this.end.byteLength, end];
    }
    const { byteLength } = this.end;
    if (byteLength < seal.byteLength || hasRecordAfter(words, this.end, salt)) {
      throw damaged(file.path, `is damaged, or another file: the record at byte ${byteLength} fails its checksum`);
    }
    if (!meetsSeal) throw damaged(file.path, 'has the changes of another copy of the graph');
    // The last owner may have died after a sync of this record had failed, and then it is only in memory.
    if (byteLength > seal.byteLength) await file.write(words.subarray(lastStart / 4, byteLength / 4), lastStart);
    if (size > seal.byteLength) await this.dropUnsynced();
    if (size > byteLength) warnOfTornWrite(file.path, byteLength, size);
    return changes;
  }
}
