import { FarlaneError, quote } from '../../core/index.js';
import { Folder } from './folder.js';
import type { DmabufSupport } from './gpus.js';
import { finding, type Finding } from './report.js';
import { readPorts, type HostPort } from './sysfs.js';

/** What was found on this host, or in a copy of another's sysfs. */
export interface Host {
  root: Folder;
  ports: HostPort[];
  findings: Finding[];
  /** Only for this host, and only if it has a GPU and a device that libibverbs lists. */
  dmabufSupport?: DmabufSupport;
}

const MELLANOX = '0x15b3';
const NETWORK_CLASS = /^0x(02|0c06)/;

/** People copy `/sys` into a folder, or only a part of it. Reading those as "no RDMA" would be a wrong answer. */
function locate(given: Folder): { root: Folder; devices: Folder } {
  const root = given.at('sys/class').exists ? given.at('sys') : given;
  const devices = root.at('class/infiniband');
  if (devices.exists) return { root, devices };
  if (root.at('infiniband').exists) return { root, devices: root.at('infiniband') };
  const holdsDevices = root.names().some((name) => root.at(`${name}/ports`).exists);
  return { root, devices: holdsDevices ? root : devices };
}

export function readCopy(path: string): Host {
  const given = new Folder(path);
  if (!given.exists) {
    const hint = 'Give a folder that holds class/infiniband, as /sys does. Unpack an archive first.';
    throw new FarlaneError('INVALID_ARGUMENT', `${quote(path)} is not a folder`, { hint });
  }
  const { root, devices } = locate(given);
  const names = devices.names();
  const ports = names.flatMap((name) => readPorts(root, devices, name));
  if (names.length === 0) return { root, ports, findings: explainNoDevice(root) };
  const findings = names
    .filter((name) => !ports.some(({ device }) => device === name))
    .map((name) =>
      finding(
        ports.length > 0 ? 'warning' : 'error',
        null,
        `the copy shows no port of ${name}: it may hold a link without the folder that it points to`,
        `Copy it with its links followed: cp -rL /sys/class/infiniband/${name}/ports DIR/class/infiniband/${name}/`,
      ),
    );
  return { root, ports, findings };
}

export function explainNoDevice(root: Folder): Finding[] {
  const kernel = root.at('class/infiniband').exists ? '' : ", and the kernel's RDMA modules are not loaded";
  const findings = [
    finding(
      'info',
      null,
      `there is no RDMA device${kernel}. Farlane will use shared memory on this host, and TCP to others`,
      'To try RDMA without a card, use Soft-RoCE: modprobe rdma_rxe && rdma link add rxe0 type rxe netdev INTERFACE',
    ),
  ];
  const pci = root.at('bus/pci/devices');
  const cards = pci
    .names()
    .filter((name) => pci.text(`${name}/vendor`) === MELLANOX && NETWORK_CLASS.test(pci.text(`${name}/class`) ?? ''));
  if (cards.length > 0) {
    const message = `there is a Mellanox card at ${cards.join(', ')}, but no RDMA device for it`;
    const fix = 'modprobe -a mlx5_ib ib_uverbs (mlx4_ib for ConnectX-3). In a container, pass the device in.';
    findings.push(finding('warning', 'device-not-accessible', message, fix));
  }
  return findings;
}
