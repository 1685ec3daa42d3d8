import { FarlaneError, invalid, quote } from '../../core/index.js';
import { AdaptiveLimit } from './adaptive-limit.js';
import type { Route, Routes } from './routes.js';

/** How many calls of one method may run at once. `'auto'` finds that out from its rate and latency. */
export type MethodLimit = number | 'auto';

/** One limit that each method has for itself, or limits by `Service/Method`, with `*` for the methods that are not named. */
export type MethodLimits = MethodLimit | Readonly<Record<string, MethodLimit>>;

/** @internal */
export interface Limiter {
  readonly maxConcurrency: number;
  noteRefusal?(): void;
  noteEnd?(startMs: number, nowMs: number, hasSucceeded: boolean): void;
}

const OPTION = 'maxMethodConcurrency';

/** How long a stream lasts says nothing about load. */
const canAdapt = (route: Route): boolean => route.method.methodKind === 'unary';

function readLimit(name: string, value: unknown): MethodLimit {
  if (value === 'auto' || value === Infinity || (Number.isInteger(value) && (value as number) >= 1)) {
    return value as MethodLimit;
  }
  throw invalid(name, "a whole number, 1 or more, or 'auto'", value);
}

function routeNamed(name: string, routes: Routes): Route {
  const [, service = '', method = ''] = /^\/?(.*)[/.](.*)$/.exec(name) ?? [];
  const route = routes.get(service, method);
  if (route) return route;
  const known = routes.all.map((each) => each.name).join(', ');
  throw new FarlaneError(
    'INVALID_ARGUMENT',
    `${OPTION} names ${quote(name)}, which this server does not serve; it has ${known}`,
  );
}

/** @internal Undefined if no method has a limit, which spares each call a look-up. */
export function readMethodLimits(value: MethodLimits | undefined, routes: Routes): Map<Route, Limiter> | undefined {
  if (value === undefined) return undefined;
  const isRecord = typeof value === 'object' && value !== null && !(Symbol.iterator in value);
  const { '*': others = Infinity, ...named } = isRecord ? value : { '*': readLimit(OPTION, value) };
  const fallback = readLimit(`${OPTION} of *`, others);
  const limits = new Map<Route, MethodLimit>();
  for (const [name, limit] of Object.entries<MethodLimit>(named)) {
    const route = routeNamed(name, routes);
    if (limits.has(route)) throw new FarlaneError('INVALID_ARGUMENT', `${OPTION} names ${route.name} twice`);
    if (limit === 'auto' && !canAdapt(route)) {
      throw invalid(`${OPTION} of ${route.name}`, 'a number, since the method streams', limit);
    }
    limits.set(route, readLimit(`${OPTION} of ${route.name}`, limit));
  }
  const limiters = new Map<Route, Limiter>();
  for (const route of routes.all) {
    const limit = limits.get(route) ?? fallback;
    if (limit === 'auto' ? !canAdapt(route) : limit === Infinity) continue;
    limiters.set(route, limit === 'auto' ? new AdaptiveLimit() : { maxConcurrency: limit });
  }
  return limiters;
}
