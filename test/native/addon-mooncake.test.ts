import { testSanitizedAddon } from './addon.js';

testSanitizedAddon('transfer/mooncake/target');
testSanitizedAddon('transfer/mooncake/initiator');
