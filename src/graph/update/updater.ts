import { within, type Deadline } from '../../core/index.js';
import { queryLimits } from '../limits.js';
import { QueryMemory, withWorkingBytes, type MemoryLimits } from '../memory.js';
import { pace } from '../pace.js';
import { PlanCache } from '../query/plan-cache.js';
import type { QuerySource } from '../query/plan.js';
import type { ModifyOperation, UpdateOperation, UpdatePlan } from '../query/update-plan.js';
import { checkUpdateLength } from '../query/update-request.js';
import { byteLengthOfOutcome } from '../results.js';
import type { Backend, Transaction } from '../storage/backend.js';
import type { Allowance, Scheduler } from '../threads/scheduler.js';
import type { UpdateResult } from '../types.js';
import { changeOfData } from './data.js';
import { clear, create, transfer } from './graphs.js';
import { runLoad } from './loads.js';
import { changeOf } from './templates.js';

export interface UpdateRequest {
  readonly source: QuerySource;
  readonly limits: MemoryLimits;
  readonly allowsLoad: boolean;
  /** Of the whole request. */
  readonly deadline: Deadline;
  /** For parsing it, and for each WHERE part. */
  readonly stepTimeoutMs: number;
}

function asStep<Result>(
  subject: string,
  { limits, deadline: whole, stepTimeoutMs }: UpdateRequest,
  work: (allowance: Allowance) => Promise<Result>,
): Promise<Result> {
  const endsAtMs = performance.now() + stepTimeoutMs;
  return within(whole, subject, stepTimeoutMs, (deadline) => work({ limits, explains: false, deadline, endsAtMs }));
}

/** Runs the update requests of one graph, each in a transaction. */
export class Updater {
  /** Apart from the queries', since most updates come only once. */
  readonly #plans = new PlanCache<{ plan: UpdatePlan }>();

  constructor(
    private readonly backend: Backend,
    private readonly scheduler: Scheduler,
  ) {}

  /** It joins the queue of writers at once, and is parsed meanwhile, so requests take effect in the order of their calls. */
  run(request: UpdateRequest): Promise<UpdateResult> {
    const { deadline } = request;
    checkUpdateLength(request.source.text);
    const planning = this.#plan(request);
    planning.catch((error: unknown) => deadline.expire(error));
    return this.backend.update(async (transaction) => {
      const plan = await planning;
      const total = { addedCount: 0, deletedCount: 0 };
      for (const operation of plan.operations) {
        await pace();
        deadline.throwIfExpired();
        const { addedCount, deletedCount } = await this.#runOne(operation, plan, transaction, request);
        total.addedCount += addedCount;
        total.deletedCount += deletedCount;
      }
      return total;
    }, deadline);
  }

  async #plan(request: UpdateRequest): Promise<UpdatePlan> {
    const { source } = request;
    const parse = (): Promise<UpdatePlan> =>
      asStep('parsing the update', request, (allowance) => this.scheduler.parseUpdate(source, allowance));
    if (source.text.length > queryLimits.characters) return parse();
    const make = async (): Promise<{ plan: UpdatePlan }> => ({ plan: await parse() });
    const hasNoData = ({ plan }: { plan: UpdatePlan }): boolean => plan.terms.starts.length === 1;
    return (await this.#plans.get(source, make, hasNoData)).plan;
  }

  async #runOne(
    operation: UpdateOperation,
    plan: UpdatePlan,
    transaction: Transaction,
    request: UpdateRequest,
  ): Promise<UpdateResult> {
    const { deadline } = request;
    switch (operation.type) {
      case 'insert data':
      case 'delete data':
        return transaction.apply(await changeOfData(operation, plan, transaction.partition, deadline));
      case 'modify':
        return this.#modify(operation, transaction, request);
      case 'load':
        return runLoad(transaction, operation, request.allowsLoad, deadline);
      case 'create':
        return create(transaction, operation);
      case 'clear':
        return clear(transaction, operation.graphs, deadline);
      default:
        return transfer(transaction, operation, deadline);
    }
  }

  async #modify(operation: ModifyOperation, transaction: Transaction, request: UpdateRequest): Promise<UpdateResult> {
    const [{ partition }, { limits }] = [transaction, request];
    using memory = new QueryMemory(withWorkingBytes(limits));
    const change = await asStep("the update's WHERE part", request, async (allowance) => {
      const cached = { plan: operation.where, prepared: new WeakMap() };
      const outcome = await this.scheduler.run(cached, { partition, statistics: partition.statistics }, allowance);
      memory.hold(byteLengthOfOutcome(outcome));
      return changeOf(operation, outcome, partition, memory, allowance.deadline);
    });
    return await transaction.apply(change);
  }
}
