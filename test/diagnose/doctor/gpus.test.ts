import assert from 'node:assert/strict';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { describe, test, type TestContext } from 'node:test';
import { doctor } from 'farlane/diagnose';
import { takesDmabufs } from '#src/diagnose/doctor/dmabuf-trial.js';
import { checkGpuDirect, type DmabufSupport } from '#src/diagnose/doctor/gpus.js';
import { readCopy } from '#src/diagnose/doctor/host.js';
import { Device, deviceListings } from '#src/rdma/index.js';
import { assertNoMisuse, installFabric, needsSimulation } from '../../support/simulation.js';
import { filesOf, problemsOf, rocePort, writeTree, type Files } from './trees.js';

const SWITCH = 'devices/pci0000:10/0000:10:00.0/0000:11:00.0';
const [GPU_PORT, CARD_PORT] = [`${SWITCH}/0000:12:00.0`, `${SWITCH}/0000:12:01.0`];
const GPU = `${GPU_PORT}/0000:13:00.0`;
const NEAR_CARD = `${CARD_PORT}/0000:14:00.0`;
const FAR_CARD = 'devices/pci0000:80/0000:80:00.0/0000:81:00.0';

const resources = (bar1End: string): string =>
  `0x00000000f0000000 0x00000000f0ffffff 0x0000000000040200\n0x0000200000000000 ${bar1End} 0x000000000014220c`;

const healthy: Files = {
  'module/nvidia/taint': 'OE',
  [`${GPU}/vendor`]: '0x10de',
  [`${GPU}/class`]: '0x030200',
  [`${GPU}/numa_node`]: '0',
  [`${GPU}/resource`]: resources('0x0000201fffffffff'),
  [`${NEAR_CARD}/numa_node`]: '0',
  [`${NEAR_CARD}/iommu_group/type`]: 'identity',
  [`${FAR_CARD}/numa_node`]: '1',
};

/** ACS is the second of its extended capabilities. */
function configWith(acsControl: number): Buffer {
  const config = Buffer.alloc(4096);
  config.writeUInt32LE(0x1481_0001, 0x100);
  config.writeUInt32LE(0x0001_000d, 0x148);
  config.writeUInt16LE(acsControl, 0x148 + 6);
  return config;
}

function writeHost(context: TestContext, files: Files, { cards = [NEAR_CARD, FAR_CARD], config = configWith(0) } = {}) {
  const root = writeTree(context, { ...filesOf(cards.map((_, index) => rocePort(`mlx5_${index}`))), ...files });
  mkdirSync(join(root, 'bus/pci/devices'), { recursive: true });
  for (const path of [GPU, GPU_PORT, CARD_PORT])
    symlinkSync(join(root, path), join(root, 'bus/pci/devices', basename(path)));
  for (const port of [GPU_PORT, CARD_PORT]) writeFileSync(join(root, port, 'config'), config);
  cards.forEach((path, index) => symlinkSync(join(root, path), join(root, `class/infiniband/mlx5_${index}/device`)));
  return root;
}

async function examine(sysfs: string): Promise<{ problems: string[]; text: string }> {
  const report = await doctor({ sysfs });
  return { problems: problemsOf(report), text: report.findings.map(({ message }) => message).join('\n') };
}

test('a sound host is told which card serves its GPU, and what a copy cannot show', async (context) => {
  const { problems, text } = await examine(writeHost(context, healthy));
  assert.deepEqual(problems, []);
  assert.match(
    text,
    /^GPUDirect can work: 0000:13:00.0 \(BAR1 131072 MiB\) through mlx5_0\. Not checked: the kernel, [^;]*$/m,
  );
});

test("a host with no GPU hears nothing of them, even with another of NVIDIA's devices", async (context) => {
  const files = { ...healthy, [`${GPU}/class`]: '0x068000', [`${NEAR_CARD}/iommu_group/type`]: 'DMA' };
  assert.doesNotMatch((await examine(writeHost(context, files))).text, /GPU|IOMMU/);
});

test('a GPU on a host without RDMA is no problem', async (context) => {
  const { problems, text } = await examine(
    writeHost(context, { ...healthy, 'module/nvidia/taint': 'POE' }, { cards: [] }),
  );
  assert.deepEqual(problems, []);
  assert.match(text, /GPU memory will be copied through host memory/);
});

const withoutModule = Object.fromEntries(
  Object.entries(healthy).map(([path, text]) => [path.replace('nvidia', 'nouveau'), text]),
);
const faults: [
  title: string,
  cause: string,
  message: RegExp,
  files: Files,
  options?: Parameters<typeof writeHost>[2],
][] = [
  [
    'the proprietary module',
    'gpudirect-not-enabled',
    /cannot work: .* proprietary/,
    { ...healthy, 'module/nvidia/taint': 'POE' },
  ],
  ['no module', 'gpudirect-not-enabled', /cannot work: .* not loaded/, withoutModule],
  [
    'a card under another root',
    'pcie-p2p-blocked',
    /no card shares a PCIe root with the GPU at 0000:13:00.0/,
    healthy,
    { cards: [FAR_CARD] },
  ],
  [
    'a translating IOMMU',
    'pcie-p2p-blocked',
    /IOMMU translates the addresses of mlx5_0,/,
    { ...healthy, [`${NEAR_CARD}/iommu_group/type`]: 'DMA-FQ' },
  ],
  [
    'ACS',
    'pcie-p2p-blocked',
    /ACS on the PCIe ports 0000:12:00.0, 0000:12:01.0 /,
    healthy,
    { config: configWith(0x1d) },
  ],
  [
    'a small BAR1',
    'gpu-window-full',
    /0000:13:00.0 \(256 MiB\)/,
    { ...healthy, [`${GPU}/resource`]: resources('0x000020000fffffff') },
  ],
];
for (const [title, cause, message, files, options] of faults) {
  test(`${title} is found`, async (context) => {
    const { problems, text } = await examine(writeHost(context, files, options));
    assert.deepEqual(problems, [`warning ${cause}`]);
    assert.match(text, message);
    assert.doesNotMatch(text, /GPUDirect can work/);
  });
}

test('ACS that cannot be read is named, and a list of capabilities that loops ends', async (context) => {
  const hidden = await examine(writeHost(context, healthy, { config: Buffer.alloc(64) }));
  assert.match(hidden.text, /Not checked: .*ACS/);
  const config = configWith(0x1d);
  config.writeUInt32LE(0x1001_0001, 0x100);
  assert.deepEqual([hidden.problems, (await examine(writeHost(context, healthy, { config }))).problems], [[], []]);
});

const both = ['mlx5_0', 'mlx5_1'];
const supports: [Partial<DmabufSupport>, RegExp][] = [
  [{}, /^GPUDirect can work: .* through mlx5_0$/],
  [{ kernelRelease: '4.18.0-553.el8_10.x86_64' }, /^GPUDirect can work/],
  [{ kernelRelease: '5.4.0-216-generic', refusingDevices: both }, /^GPUDirect cannot work: Linux 5.4.0/],
  [{ kernelRelease: '5.12.0', refusingDevices: both }, /^GPUDirect cannot work: the driver of mlx5_0, mlx5_1/],
  [{ libraryHasDmabufs: false, refusingDevices: both }, /^GPUDirect cannot work: libibverbs has no/],
  [{ refusingDevices: ['mlx5_0'] }, /^GPUDirect may work: .* through mlx5_1$/],
];
for (const [differences, verdict] of supports) {
  test(`the verdict for a running host with ${JSON.stringify(differences)}`, (context) => {
    const { root, ports } = readCopy(writeHost(context, healthy));
    const support = { kernelRelease: '6.8.0', libraryHasDmabufs: true, refusingDevices: [], ...differences };
    assert.match(checkGpuDirect(root, ports, support).at(-1)!.message, verdict);
  });
}

describe("the trial of a card's driver", needsSimulation, () => {
  const fabric = installFabric();

  test('tells one that lacks the call from one that only finds no dma-buf', async (context) => {
    const device = await Device.open(deviceListings()[0]!, 0);
    context.after(() => device.close());
    const answers = [await takesDmabufs(device)];
    for (const errno of ['EINVAL', 'EOPNOTSUPP', 'EPROTONOSUPPORT'] as const) {
      fabric.failCall('reg_dmabuf_mr', { errno });
      answers.push(await takesDmabufs(device));
    }
    assert.deepEqual([answers, fabric.counters().memoryRegions], [[true, true, false, false], 0]);
    assertNoMisuse(fabric);
  });
});
