// Makes the requests, and is killed after so many steps. It first says how far it has come.
import { writeSync } from 'node:fs';
import { makeRequests } from './requests.js';
import { watchSteps } from './steps.js';

const [root, path, stepCount] = process.argv.slice(2) as [string, string, string];
const progress = { begun: [], acknowledged: [] };
let left = Number(stepCount);
watchSteps(root, (_step, perform) => {
  if (left-- > 0) return perform();
  writeSync(1, JSON.stringify(progress));
  process.kill(process.pid, 'SIGKILL');
  return new Promise(() => {});
});
await makeRequests(path, progress);
