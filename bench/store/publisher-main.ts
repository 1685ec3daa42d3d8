// Publishes a region that holds a pattern, and exposes it under the same name: node publisher-main.js NAME BYTES
import { Engine } from 'farlane';
import { Store } from 'farlane/store';
import { Pattern } from '#src/cli/load/pattern.js';
import { printResult } from '#src/cli/output.js';

const [name = '', size] = process.argv.slice(2);
const engine = await Engine.start({ transports: ['tcp'], secret: process.env.FARLANE_SECRET });
const region = await engine.allocate(Number(size), { name });
new Pattern(name).fill(region, region.byteLength);
await (await Store.open(engine)).publish(name, { [name]: region });
printResult(`listening on ${engine.address}`);
