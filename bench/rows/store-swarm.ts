import assert from 'node:assert/strict';
import type { Receipt } from 'farlane/store';
import { MIB } from '#src/cli/units.js';
import { IN_OWN_NETWORK, isCutOff } from '../../test/support/own-network.js';
import { runProgram } from '../../test/support/programs.js';
import { needs } from '../../test/support/requirements.js';
import type { Report, Series } from '../report.js';
import type { Row } from '../row.js';
import { addressOf, farlane, NAME, secondsOf } from '../store/commands.js';
import { assertSameFolder, lacksRoom, Scratch } from '../store/folders.js';

const PULLER_COUNT = 8;
const SIZE_BYTES = 32 * MIB;

/** Node 1 publishes. All of it goes away with the namespaces of this process. */
const NETWORK = `
  mount -t tmpfs tmpfs /run
  ip link add switch up type bridge
  for n in $(seq ${PULLER_COUNT + 1}); do
    ip netns add node$n
    ip link add port$n up master switch type veth peer name eth0 netns node$n
    ip -n node$n address add 192.0.2.$n/24 dev eth0
    ip -n node$n link set lo up
    ip -n node$n link set eth0 up
    tc -n node$n qdisc add dev eth0 root tbf rate 80mbit burst 64k latency 20ms
  done`;

const onNode = (node: number): string[] => ['nsenter', `--net=/run/netns/node${node}`];

async function run(report: Report): Promise<void> {
  assert.ok(isCutOff(), 'this must run in a network of its own');
  await runProgram(['sh', '-ec', NETWORK]);
  using scratch = new Scratch();
  const source = scratch.randomFolder('source', 1, SIZE_BYTES);
  const fromPublisher = report.series({ label: 'from the publisher', unit: 'copies', method: 'for all eight' });

  const measure = (label: string, count: number, method: string): Series =>
    report.measure({ label, unit: 's', method }, async () => {
      await using publisher = farlane(['publish', NAME, source, '--listen', '192.0.2.1:0'], onNode(1));
      const from = await addressOf(publisher);
      const targets = Array.from({ length: count }, (_, index) => scratch.emptyFolder(`target${index}`));
      const holders: Receipt['holders'] = [];
      const pull = async (target: string, index: number): Promise<void> => {
        const words = ['pull', NAME, target, '--from', from, '--json'];
        const { stdout } = await farlane(words, onNode(index + 2)).succeeded();
        holders.push(...(JSON.parse(stdout) as Receipt).holders);
      };
      const seconds = await secondsOf(() => Promise.all(targets.map(pull)));
      for (const target of targets) await assertSameFolder(source, target);
      const bytes = holders.reduce((total, { address, movedBytes }) => total + (address === from ? movedBytes : 0), 0);
      if (count > 1) fromPublisher.samples.push(bytes / SIZE_BYTES);
      return seconds;
    });
  const alone = measure('one puller', 1, '32 MiB, every upload limited to 80 Mbit/s; the whole command');
  const all = measure('eight pullers', PULLER_COUNT, 'the same, started together, until the last has exited');
  await report.runRounds();
  report.ratio(all, alone, { atMost: 1.3 });
}

export const storeSwarm: Row = {
  name: 'store-swarm',
  title: 'eight pullers in network namespaces, with limited uploads',
  whyNot: () => needs('iproute2').skip ?? lacksRoom(),
  launcher: [...IN_OWN_NETWORK, 'unshare', '--mount'],
  run,
};
