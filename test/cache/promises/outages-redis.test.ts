import { testOutages } from '../support/outages.js';

testOutages('redis');
