// Runs the built tests, each file in its own process. Arguments keep only the files whose path contains one of them.
//   --all                  also the slow ones, which CI runs
//   --quick                only the quick subset, which CI runs on each version of Node
//   PYTHON=PATH            the Python for python/tests
//   FARLANE_STRICT=1       a skipped test is a failure, unless it only lacks another project's program or data
//   FARLANE_SKIP_GUEST=1   skips the tests that boot the Soft-RoCE guest
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { Progress } from '../dist/cli/progress.js';
import { isAllowedSkip, needs, python } from '../build/test/support/requirements.js';
import { readResults, reporterFlags } from '../build/test/support/results.js';
import { filesIn, root } from './lib/files.js';

const FILE_LIMIT_MS = 180_000;
const SLOW_FILE_SECONDS = 20;
const LONG_FILE_LIMIT_MS = 1_560_000;
/** Where there is no terminal, the progress is a line this often. */
const PROGRESS_INTERVAL_MS = 60_000;

// A few files of each layer, for what differs between versions of Node: buffers, workers, sockets, streams and exits.
const QUICK = Object.entries({
  transfer: ['contract/shm', 'contract/tcp', 'exit', 'worker', 'large-regions'],
  verbs: ['simulated-card'],
  cache: ['calls', 'transports'],
  store: ['buffers', 'folders', 'transports'],
  rpc: ['attachments', 'calls', 'closing', 'grpc/http2', 'http/http', 'streaming/streams', 'wire/captures'],
  graph: ['graph', 'loading/files', 'lubm', 'protocol/protocol'],
  cli: ['bench', 'serve'],
  project: ['addon', 'imports', 'readme'],
}).flatMap(([folder, names]) => names.map((name) => `build/test/${folder}/${name}.test.js`));

// These boot a guest, fuzz, build with sanitizers, or press and break things at length. `npm test` leaves them to `--all`.
const SLOW = [
  ...['soft-roce/', 'native/', 'hosts/', 'model/', 'soak/'],
  ...['transfer/faults/input/', 'transfer/faults/network/', 'transfer/faults/process/'],
  ...['metadata/members', 'metadata/outages', 'cache/promises/'],
  ...['rpc/pressure', 'rpc/rdma/pressure', 'rpc/rdma/million-calls'],
  ...['graph/execution/memory', 'graph/cluster/crashes', 'graph/cluster/layers', 'graph/cluster/suites'],
  ...['test_interruptions', 'test_transfer_fences'],
];

// These need the npm registry, so they run only when a word asks for them.
const installsPackage = (file) => file.startsWith('build/test/install/');
const bootsGuest = (file) => file.startsWith('build/test/soft-roce/');
const isPython = (file) => file.endsWith('.py');
const indent = (text) => text.trimEnd().replace(/^/gm, '    ');
const runningGroups = new Set();

function killGroup(groupId) {
  try {
    process.kill(-groupId, 'SIGKILL');
  } catch (error) {
    if (error.code !== 'ESRCH') throw error;
  }
}

function commandFor(file) {
  if (!isPython(file)) return [process.execPath, ...reporterFlags, file];
  const flags = ['-qq', '--no-summary', '--tb=short', '-p', 'no:cacheprovider', '-p', 'reporter'];
  return ['env', 'PYTHONPATH=python/tests', python, '-m', 'pytest', ...flags, file];
}

async function runFile(file) {
  const { skip } = isPython(file) ? needs('python3-numpy', 'python3-pytest') : {};
  if (skip) return { results: [{ name: file, outcome: 'skipped', detail: skip }], output: '' };
  const [program, ...words] = commandFor(file);
  // Its own process group, so that whatever a failed test leaves running ends with it.
  const child = spawn(program, words, {
    cwd: root,
    detached: true,
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  runningGroups.add(child.pid);
  const limitMs = bootsGuest(file) || installsPackage(file) ? LONG_FILE_LIMIT_MS : FILE_LIMIT_MS;
  let ending;
  const timer = setTimeout(() => {
    ending = `the time limit of ${limitMs / 1000} s`;
    killGroup(child.pid);
  }, limitMs);
  const ended = once(child, 'exit').then(([status, signal]) => {
    clearTimeout(timer);
    killGroup(child.pid);
    runningGroups.delete(child.pid);
    return ending ?? signal ?? status;
  });
  return readResults(child, ended);
}

function printFailures(file, { results, output }) {
  const namesByDetail = new Map();
  for (const { outcome, name, detail } of results) {
    if (outcome === 'failed') namesByDetail.set(detail, [...(namesByDetail.get(detail) ?? []), name]);
  }
  const source = file.replace(/^build\/(.*)js$/, '$1ts');
  for (const [detail, names] of namesByDetail) {
    const others = names.length > 1 ? ` (and ${names.length - 1} more in the same way)` : '';
    console.log(`FAILED ${source}: ${names[0]}${others}\n${indent(detail)}\n`);
  }
  if (namesByDetail.size > 0 && output) console.log(`Output of ${source}:\n${indent(output)}\n`);
}

function printSummary(results) {
  const having = (outcome) => results.filter((result) => result.outcome === outcome);
  const isRefused = (reason) => Boolean(process.env.FARLANE_STRICT) && !isAllowedSkip(reason);
  const skips = having('skipped');
  for (const reason of new Set(skips.map((skip) => skip.detail))) {
    const names = skips.filter((skip) => skip.detail === reason).map((skip) => skip.name);
    console.log(
      `${isRefused(reason) ? 'FAILED, as FARLANE_STRICT allows no such skip' : 'Skipped'} (${reason}): ${names.join('; ')}`,
    );
  }
  const refusedCount = skips.filter((skip) => isRefused(skip.detail)).length;
  const failedCount = having('failed').length + refusedCount;
  console.log(`${having('passed').length} passed, ${failedCount} failed, ${skips.length - refusedCount} skipped`);
  process.exitCode = failedCount > 0 ? 1 : 0;
}

const { values, positionals } = parseArgs({
  options: { quick: { type: 'boolean' }, all: { type: 'boolean' } },
  allowPositionals: true,
});
const filters = positionals.map((filter) => filter.replace(/\.ts$/, '.js'));
// The guest takes longest, so it starts first and the rest runs beside it.
const allFiles = [...filesIn('build/test', /\.test\.js$/), ...filesIn('python/tests', /(^|\/)test_\w+\.py$/)];
const isSlow = (file) => SLOW.some((start) => file.replace(/^(build\/test|python\/tests)\//, '').startsWith(start));
const isWanted = (file) => !installsPackage(file) && (values.all || !isSlow(file));
const queue = (values.quick ? QUICK : allFiles)
  .filter((file) => (filters.length === 0 ? isWanted(file) : filters.some((filter) => file.includes(filter))))
  .sort((left, right) => bootsGuest(right) - bootsGuest(left));
if (queue.length === 0) {
  console.error(`test: no test file matches ${filters.join(' or ')}`);
  process.exit(2);
}

for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
  process.once(signal, () => {
    runningGroups.forEach(killGroup);
    process.kill(process.pid, signal);
  });
}

const results = [];
const progress = new Progress();
const fileCount = queue.length;
let [doneCount, toldAtMs] = [0, performance.now()];

function showProgress() {
  const failedCount = results.filter(({ outcome }) => outcome === 'failed').length;
  const text = `${doneCount} of ${fileCount} files, ${results.length} tests, ${failedCount} failed`;
  progress.show(text, doneCount / fileCount);
  if (progress.isShown || performance.now() - toldAtMs < PROGRESS_INTERVAL_MS) return;
  toldAtMs = performance.now();
  console.log(text);
}

async function drainQueue() {
  for (let file; (file = queue.shift());) {
    const startedAtMs = performance.now();
    const report = await runFile(file);
    const seconds = (performance.now() - startedAtMs) / 1000;
    progress.clear();
    if (seconds > SLOW_FILE_SECONDS) console.log(`${file} took ${Math.round(seconds)} s`);
    printFailures(file, report);
    results.push(...report.results);
    doneCount++;
    showProgress();
  }
}
showProgress();
await Promise.all(Array.from({ length: Math.min(Math.max(availableParallelism(), 2), 4) }, drainQueue));
progress.clear();
if (filters.length === 0 && !values.all && !values.quick)
  console.log(`${allFiles.filter(isSlow).length} slow files were left out. \`npm test -- --all\` runs them too.`);
printSummary(results);
