import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { release } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

/** Tests run from `build/test`. */
export const projectRoot = fileURLToPath(new URL('../../..', import.meta.url));

/** Public data sets that are too large for the repository. A folder may have only some, so a test needs its own set by name. */
export const sharedData = join(projectRoot, '../shared/data');

/** The variables that say where other projects' programs are. */
export const PEER_VARIABLES = ['MOONCAKE_BENCH', 'BRPC_BIN'];

/** The path of another of Mooncake's examples, which its build puts beside `transfer_engine_bench`. */
export function mooncakeExample(name: 'validator' | 'bench_with_notify'): string {
  return join(dirname(process.env.MOONCAKE_BENCH ?? ''), `transfer_engine_${name}`);
}

function hasProgram(name: string): boolean {
  const folders = [...(process.env.PATH ?? '').split(':'), '/usr/sbin', '/sbin'];
  return folders.some((folder) => existsSync(join(folder, name)));
}

/** Debian's packages are for its own Python, which may not be the first on the path. */
export const python = process.env.PYTHON || (existsSync('/usr/bin/python3') ? '/usr/bin/python3' : 'python3');

/** `scripts/install-grpcurl.js` puts it into the build, since Debian has none. */
export const grpcurl = hasProgram('grpcurl') ? 'grpcurl' : join(projectRoot, 'build/grpcurl/bin/grpcurl');

function hasPythonModule(name: string): boolean {
  const source = `import importlib.util, sys; sys.exit(not importlib.util.find_spec('${name}'))`;
  return spawnSync(python, ['-c', source]).status === 0;
}

function hasHeader(name: string): boolean {
  return (
    spawnSync(process.env.CXX ?? 'c++', ['-E', '-x', 'c++', '-include', name, '/dev/null'], {
      stdio: 'ignore',
    }).status === 0
  );
}

const cudaHome = process.env.CUDA_HOME ?? '/usr/local/cuda';

/** What no package provides, so CI cannot install it. A variable that is set to a wrong path fails its tests. */
const optionalProbes = {
  MOONCAKE_BENCH: () => Boolean(process.env.MOONCAKE_BENCH),
  transfer_engine_validator: () => existsSync(mooncakeExample('validator')),
  transfer_engine_bench_with_notify: () => existsSync(mooncakeExample('bench_with_notify')),
  BRPC_BIN: () => Boolean(process.env.BRPC_BIN),
  // CI installs it wherever there is micromamba.
  grpcurl: () => hasProgram('grpcurl') || existsSync(grpcurl),
  // MADV_COLLAPSE came with Linux 6.1.
  'huge-pages': () =>
    release().localeCompare('6.1', 'en', { numeric: true }) >= 0 && existsSync('/sys/kernel/mm/transparent_hugepage'),
  'kv-traces': () => existsSync(join(sharedData, 'kv-traces')),
  lubm: () => existsSync(join(sharedData, 'lubm')),
  'w3c-sparql': () => existsSync(join(sharedData, 'w3c-sparql/w3c-sparql.tar.gz')),
  'w3c-rdf': () => existsSync(join(sharedData, 'w3c-rdf/w3c-rdf.tar.gz')),
  'w3c-rdf-xml': () => existsSync(join(sharedData, 'w3c-rdf/w3c-rdf-xml.tar.gz')),
  'w3c-json-ld': () => existsSync(join(sharedData, 'w3c-rdf/w3c-json-ld.tar.gz')),
  'cuda.h': () => existsSync(join(cudaHome, 'include/cuda.h')),
  'cuda-stub': () => existsSync(join(cudaHome, 'lib64/stubs/libcuda.so')),
  // CI runs the tests that need these once more, with a Python that has them.
  torch: () => hasPythonModule('torch'),
  safetensors: () => hasPythonModule('safetensors'),
};

/** Besides those: Debian's packages by name, and `root`. */
const probes = {
  ...optionalProbes,
  python3: () => hasProgram('python3'),
  'python3-grpcio': () => hasPythonModule('grpc'),
  'python3-numpy': () => hasPythonModule('numpy'),
  'python3-pip': () => ['pip', 'setuptools', 'wheel'].every(hasPythonModule),
  'python3-pytest': () => hasPythonModule('pytest'),
  'python3-rdflib': () => hasPythonModule('rdflib'),
  'python3-sparqlwrapper': () => hasPythonModule('SPARQLWrapper'),
  root: () => process.getuid?.() === 0,
  'busybox-static': () => hasProgram('busybox') && spawnSync('sh', ['-c', 'ldd "$(command -v busybox)"']).status !== 0,
  chromium: () => hasProgram('chromium'),
  cpio: () => hasProgram('cpio'),
  curl: () => hasProgram('curl'),
  'etcd-server': () => hasProgram('etcd'),
  'ibverbs-providers': () => existsSync('/etc/libibverbs.d/rxe.driver'),
  iproute2: () => hasProgram('ip') && hasProgram('rdma'),
  kmod: () => hasProgram('modprobe'),
  'libibverbs-dev': () => hasHeader('infiniband/verbs.h'),
  'librdmacm-dev': () => hasHeader('rdma/rdma_cma.h'),
  'ibverbs-utils': () => hasProgram('ibv_rc_pingpong'),
  nftables: () => hasProgram('nft'),
  openssl: () => hasProgram('openssl'),
  'protobuf-compiler': () => hasProgram('protoc'),
  'redis-server': () => hasProgram('redis-server') && hasProgram('redis-cli'),
  'qemu-system-x86': () => hasProgram('qemu-system-x86_64'),
  'xz-utils': () => hasProgram('xz'),
};

export type Requirement = keyof typeof probes;

/** Options for `test` or `describe` that skip it, naming what is missing: `test('…', needs('nftables'), …)`. */
export function needs(...requirements: Requirement[]): { skip?: string } {
  const missing = requirements.filter((requirement) => !probes[requirement]());
  return missing.length > 0 ? { skip: `needs ${missing.join(' ')}` } : {};
}

/** Whether FARLANE_STRICT lets a test be skipped for this reason: only if all that it lacks is optional. */
export function isAllowedSkip(reason: string): boolean {
  const missing = /^needs (.+)$/.exec(reason)?.[1]?.split(' ');
  return missing?.every((name) => Object.hasOwn(optionalProbes, name)) ?? false;
}
