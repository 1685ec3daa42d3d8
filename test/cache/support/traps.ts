// Makes something happen to this process at an exact step of a call of the cache.
import type { Engine } from 'farlane';
import { Peer } from '#src/transfer/peer.js';
import { RemoteRegion } from '#src/transfer/remote-region.js';
import { FREED_MARK_BYTES } from '#src/cache/protocol/packets.js';

type Request = 'lookup' | 'put' | 'offer' | 'remove' | 'endRemoval' | 'greet' | 'collect';
/** `read` moves values, `check` reads whether they stood, and `open` opens a writer's grant. */
type Action = Request | `serving ${Request}` | 'open' | 'read' | 'check';
/** `during` is just after the action has begun. */
export type Step = `${'before' | 'during' | 'after'} ${Action}`;

const traps = new Map<string, () => Promise<void> | undefined>();

/** It springs once. The step waits for the promise, if there is one. */
export function setTrap(step: Step, spring: () => Promise<void> | undefined): void {
  traps.set(step, spring);
}

function pass(step: string): Promise<void> | undefined {
  const spring = traps.get(step);
  traps.delete(step);
  return spring?.();
}

function watched<Result>(action: string, work: () => Result): Result | Promise<Result> {
  if (![...traps.keys()].some((step) => step.slice(step.indexOf(' ') + 1) === action)) return work();
  const begin = async (): Promise<Result> => {
    const running = Promise.resolve(work());
    void pass(`during ${action}`);
    const result = await running;
    await pass(`after ${action}`);
    return result;
  };
  return pass(`before ${action}`)?.then(begin) ?? begin();
}

function watch(prototype: object, method: string, actionOf: (first: never) => string): void {
  const original = Reflect.get(prototype, method) as (...args: unknown[]) => unknown;
  Reflect.set(prototype, method, function (this: unknown, ...args: unknown[]) {
    return watched(actionOf(args[0] as never), () => original.apply(this, args));
  });
}

const typeOf = (handlerName: string): string => handlerName.slice(handlerName.lastIndexOf('/') + 1);

watch(Peer.prototype, 'request', typeOf);
watch(Peer.prototype, 'open', () => 'open');
watch(RemoteRegion.prototype, 'readRanges', () => 'read');
watch(RemoteRegion.prototype, 'read', (into: Uint8Array) => (into.byteLength === FREED_MARK_BYTES ? 'check' : 'read'));

/** Gives the names of the handlers that are added from now on, for as long as each is there. */
export function watchHandlers(engine: Engine): Set<string> {
  const names = new Set<string>();
  const handle = engine.handle.bind(engine);
  engine.handle = (name, handler, options) => {
    const added = handle(
      name,
      (...args) => watched(`serving ${typeOf(name)}`, () => handler(...args)) as never,
      options,
    );
    names.add(name);
    const close = (): void => void (names.delete(name) && added.close());
    return { close, [Symbol.dispose]: close };
  };
  return names;
}
