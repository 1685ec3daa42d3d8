import { needsSimulation } from '../support/simulation.js';
import { testSanitizedAddon } from './addon.js';

testSanitizedAddon('transfer/contract/simulated-card', needsSimulation);
