import { testSanitizedAddon } from './addon.js';

testSanitizedAddon('mooncake/target');
testSanitizedAddon('mooncake/initiator');
