import { testSanitizedAddon } from './addon.js';

testSanitizedAddon('contract/tcp');
