// A store in a process of its own. It prints its address once it has done its job, and closes when its input ends.
import { once } from 'node:events';
import { ration } from './meddling.js';
import type { Job } from './node-process.js';
import { openNode, small } from './support.js';

const { options, publish, pull, from, shardRation } = JSON.parse(process.argv[2]!) as Job;
const node = await openNode(options);
const rationed = shardRation === undefined ? undefined : ration(node, shardRation);
if (publish) await node.store.publish('model', publish, small);
if (pull) await node.store.pull('model', pull, { from });
console.log(node.address);
void rationed?.spent().then(() => console.log('spent'));
await once(process.stdin.resume(), 'end');
await node.engine.close();
