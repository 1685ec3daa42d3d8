import type { Deadline } from '../core/index.js';
import type { Catalogue } from './catalogue.js';
import type { Grants } from './copies/grants.js';
import type { Slots } from './copies/slots.js';
import type { History } from './history.js';
import type { Meter } from './meter.js';
import type { Holding } from './swarm/holding.js';
import type { Inventory } from './swarm/inventory.js';
import type { Caller } from './swarm/shard-client.js';
import type { Tallies } from './tallies.js';

/** What all of a store's work shares. */
export interface StoreContext extends Caller {
  inventory: Inventory;
  /** For the store's own calls. Serving has others. */
  slots: Slots;
  grants: Grants;
  catalogue: Catalogue | undefined;
  history: History;
  tallies: Tallies;
  /** Expires when the store has closed. */
  life: Deadline;
}

export interface CallContext extends StoreContext {
  owner: string | undefined;
  meter: Meter;
  deadline: Deadline;
}

/** An original that readers can see takes the place of those before it. */
export function showVersion(context: StoreContext, holding: Holding, keepSteps: number | undefined): void {
  const { checkpoint } = holding.manifest;
  context.inventory.retireOthers(holding, keepSteps);
  if (!holding.isFirstHand) return;
  context.history.notePublished(checkpoint);
  context.tallies.notePublished(checkpoint);
  context.inventory.changes.announce();
}
