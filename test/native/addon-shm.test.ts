import { testSanitizedAddon } from './addon.js';

testSanitizedAddon('transfer/contract/shm');
