// Publishes the model from memory, and its small tensor alone: node trainer-main.js [METADATA]
// A line "NAME STEP" changes that tensor and publishes NAME again. The answer has the time at which the call began.
import { createInterface } from 'node:readline';
import { Engine } from 'farlane';
import { Store, type Contents } from 'farlane/store';
import { printResult } from '#src/cli/output.js';
import { NAME, SMALL_NAME } from './commands.js';
import { makeModel, SMALL_TENSOR } from './model.js';

const engine = await Engine.start({
  transports: ['tcp'],
  secret: process.env.FARLANE_SECRET,
  metadata: process.argv[2],
});
const store = await Store.open(engine);
const model = new Map((await makeModel(engine)).map(({ name, dtype, shape, data }) => [name, { dtype, shape, data }]));
const small = model.get(SMALL_TENSOR)!;
const contents: Record<string, Contents> = { [NAME]: model, [SMALL_NAME]: { [SMALL_TENSOR]: small } };
await store.publish(NAME, model, { step: 0 });
printResult(`listening on ${engine.address}`);

for await (const line of createInterface({ input: process.stdin })) {
  const [name = '', step] = line.split(' ');
  small.data.fill(line);
  const beganAtNs = process.hrtime.bigint();
  await store.publish(name, contents[name]!, { step: Number(step) });
  printResult(`${line} began at ${beganAtNs}`);
}
