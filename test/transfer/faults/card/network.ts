import type { SimulatedFabric } from '../../../support/simulated-fabric.js';
import type { Network } from './scenarios.js';

export function networkOf(fabric: SimulatedFabric): Network {
  return {
    prefix: 'sim',
    setLink: (link, state) => fabric[state === 'up' ? 'linkUp' : 'linkDown'](`sim${2 * link}`),
  };
}
