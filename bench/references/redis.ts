import assert from 'node:assert/strict';
import { startMetadataServer, type RedisServer } from '../../test/support/metadata-servers.js';
import { runProgram } from '../../test/support/programs.js';

/** As `redis-benchmark` spells its keys. */
const FILL = "for i = 0, ARGV[1] - 1 do redis.call('SET', string.format('key:%012d', i), string.rep('x', ARGV[2])) end";
const RANDOM_KEY = 'key:__rand_int__';
const PIPELINED = ['-P', '16', '-c', '2'];
const LOOKUPS = 4000;

export const REDIS_METHOD = `redis-benchmark ${PIPELINED.join(' ')}, random keys of 16 characters, bytes not checked`;

/** A real server that has all the values, under Redis's own load generator. All rates are keys a second. */
export class Redis implements AsyncDisposable {
  private constructor(
    private readonly server: RedisServer,
    private readonly valueCount: number,
    private readonly valueBytes: number,
  ) {}

  static async start(valueCount: number, valueBytes: number): Promise<Redis> {
    const server = await startMetadataServer('redis');
    server.cli('EVAL', FILL, '0', String(valueCount), String(valueBytes));
    return new Redis(server, valueCount, valueBytes);
  }

  rate(command: 'set' | 'get'): Promise<number> {
    return this.#run([...PIPELINED, '-n', String(this.valueCount), '-d', String(this.valueBytes), '-t', command]);
  }

  async lookupRate(batch: number): Promise<number> {
    const keys = new Array<string>(batch).fill(RANDOM_KEY);
    return batch * (await this.#run(['-c', '1', '-n', String(LOOKUPS), 'EXISTS', ...keys]));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.server.stop();
  }

  async #run(words: string[]): Promise<number> {
    const place = ['-h', '127.0.0.1', '-p', String(this.server.port)];
    const { stdout } = await runProgram(['redis-benchmark', ...place, '--csv', '-r', `${this.valueCount}`, ...words]);
    assert.match(this.server.cli('INFO', 'stats'), /^keyspace_misses:0\b/m, 'Redis has missed keys');
    return Number(stdout.trim().split('\n').at(-1)!.split('","')[1]);
  }
}
