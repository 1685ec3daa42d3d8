// Runs Mooncake against itself and prints bytes a second: node mooncake-main.js PATH LOAD
import assert from 'node:assert/strict';
import { isCutOff } from '../../test/support/own-network.js';
import { type MooncakeLoad, runMooncake } from './mooncake.js';

const [path = '', loadJson = ''] = process.argv.slice(2);
assert.ok(isCutOff(), 'this must run in a network of its own');
process.stdout.write(String(await runMooncake(path, JSON.parse(loadJson) as MooncakeLoad)));
