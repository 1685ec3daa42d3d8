import { needsSimulation } from '../support/simulation.js';
import { testSanitizedAddon } from './addon.js';

testSanitizedAddon('contract/simulated-card', needsSimulation);
