import assert from 'node:assert/strict';
import { inspect } from 'node:util';
import { FarlaneError, TransferError } from 'farlane';
import type { Engine, ErrorCode, Region, RemoteRegion, WaitOptions } from 'farlane';
import { assertBytes } from '../support/bytes.js';
import { NOISE, ZONE_BYTES, type CallPlan, type Move } from './call-plan.js';
import type { Piece } from './memory-model.js';
import { after } from './timing.js';

export const POISON_BYTE = 0xa5;
const POISON = Buffer.alloc(ZONE_BYTES, POISON_BYTE);
const ABORT_REASON = new Error('aborted as planned');

export interface MoveResult {
  op: Move['op'];
  /** The bytes that were sent or that came, at their offsets in the remote region. */
  pieces: Piece[];
  resolved: boolean;
  notification?: string;
}

export interface CallContext {
  remote: RemoteRegion;
  /** The codes that what else is going on accounts for. */
  excuses(): readonly ErrorCode[];
  /** Gives the message for a write that notifies. */
  announce?(pieces: Piece[]): string;
}

/** Makes planned calls, one at a time. Between them its memory holds poison, so that a late touch of it shows. */
export class Caller {
  readonly #engine: Engine;
  readonly #region: Region;
  readonly #buffer = Buffer.from(POISON);

  private constructor(engine: Engine, region: Region) {
    this.#engine = engine;
    this.#region = region;
    region.view().set(POISON);
  }

  static async create(engine: Engine): Promise<Caller> {
    return new Caller(engine, await engine.allocate(ZONE_BYTES));
  }

  async call(plan: CallPlan, context: CallContext): Promise<MoveResult[]> {
    const memory = plan.memory === 'buffer' ? this.#buffer : this.#region.view();
    assertBytes(memory, POISON, 'local memory that no call was using');
    const results = plan.moves.map(({ op, ranges, isOutOfRange }): MoveResult => {
      if (op === 'read' || isOutOfRange) return { op, pieces: [], resolved: false };
      const pieces = ranges.map(({ localOffset, remoteOffset, length }) => {
        const bytes = NOISE.subarray(plan.noiseOffset + localOffset).subarray(0, length);
        memory.set(bytes, localOffset);
        return { offset: remoteOffset, bytes };
      });
      return { op, pieces, resolved: false, notification: plan.notifies ? context.announce?.(pieces) : undefined };
    });

    const local = plan.memory === 'region' ? this.#region : memory;
    const errors = await this.#start(plan, context.remote, local, results).then(
      () => [],
      (error: unknown) => errorsByMove(error, plan),
    );

    for (const [index, move] of plan.moves.entries()) {
      const result = results[index]!;
      checkError(errors[index], move, plan, context);
      result.resolved = errors[index] === undefined;
      for (const { localOffset, remoteOffset, length } of move.ranges) {
        const bytes = memory.subarray(localOffset, localOffset + length);
        if (move.op === 'read' && result.resolved)
          result.pieces.push({ offset: remoteOffset, bytes: Buffer.from(bytes) });
        bytes.fill(POISON_BYTE);
      }
    }
    return results;
  }

  async close(): Promise<void> {
    for (const memory of [this.#buffer, this.#region.view()]) {
      assertBytes(memory, POISON, 'local memory that no call was using');
    }
    await this.#region.close();
  }

  async #start(plan: CallPlan, remote: RemoteRegion, local: Region | Buffer, results: MoveResult[]): Promise<void> {
    const wait = waitOptionsOf(plan);
    const notifyOf = (index: number) => results[index]!.notification && { notify: results[index]!.notification };
    if (plan.shape === 'batch') {
      const items = plan.moves.map(({ op, ranges }, index) => ({
        op,
        local,
        remote,
        ...ranges[0]!,
        ...notifyOf(index),
      }));
      return this.#engine.transfer(items, wait);
    }
    const { op, ranges } = plan.moves[0]!;
    if (plan.shape === 'range') return remote[op](local, { ...ranges[0], ...wait, ...notifyOf(0) });
    const pageSize = ranges[0]!.length;
    const remoteOffset = ranges[0]!.remoteOffset % pageSize;
    const localPages = ranges.map((range) => range.localOffset / pageSize);
    const remotePages = Uint32Array.from(ranges, (range) => (range.remoteOffset - remoteOffset) / pageSize);
    return remote[`${op}Pages`](local, { pageSize, localPages, remotePages, remoteOffset, ...wait, ...notifyOf(0) });
  }
}

export function waitOptionsOf({ cancel }: Pick<CallPlan, 'cancel'>): WaitOptions {
  if (!cancel) return {};
  if (cancel.by === 'timeout') return { timeoutMs: cancel.afterMs };
  const controller = new AbortController();
  void after(cancel.afterMs).then(() => controller.abort(ABORT_REASON));
  return { signal: controller.signal };
}

export function isPlannedCancel(error: unknown, { cancel }: Pick<CallPlan, 'cancel'>): boolean {
  if (cancel?.by === 'abort') return error === ABORT_REASON;
  return cancel?.by === 'timeout' && error instanceof FarlaneError && error.code === 'TIMEOUT';
}

function errorsByMove(error: unknown, { moves }: CallPlan): unknown[] {
  if (!(error instanceof TransferError)) return moves.map(() => error);
  return moves.map((_, index) => error.failures.find((failure) => failure.index === index)?.error);
}

/** Faults heal, so none of them excuses a rejection. */
function checkError(error: unknown, move: Move, { cancel, shape }: CallPlan, context: CallContext): void {
  if (error === undefined) return assert.ok(!move.isOutOfRange, `a ${move.op} past the end of the region resolved`);
  if (isPlannedCancel(error, { cancel })) return;
  const allowed = [...context.excuses(), move.isOutOfRange && 'OUT_OF_RANGE'];
  if (error instanceof FarlaneError && allowed.includes(error.code)) return;
  assert.fail(`a ${move.op} (${shape}) was rejected without cause: ${inspect(error)}`);
}
