// Where cards and GPUs sit in the PCIe tree, as sysfs shows it.
import { readFileSync, realpathSync } from 'node:fs';

export interface PciPlace {
  /** Its root complex, such as `pci0000:3a`, the bridges below that, and last its own address. */
  route: string[];
  /** -1 where it is not known. */
  numaNode: number;
}

/** Takes a device's folder in sysfs. Undefined for one that is not there, or not on PCI. */
export function pciPlaceOf(folder: string): PciPlace | undefined {
  try {
    const steps = realpathSync(folder).split('/');
    const root = steps.findIndex((step) => /^pci[\da-f]{4,}:[\da-f]{2}$/.test(step));
    if (root < 0) return undefined;
    return { route: steps.slice(root), numaNode: Number(readFileSync(`${folder}/numa_node`, 'utf8')) };
  } catch {
    return undefined;
  }
}

/** How many steps of their routes two devices share, which is 0 under different roots. */
export function sharedSteps(one: PciPlace, other: PciPlace): number {
  const first = one.route.findIndex((step, index) => step !== other.route[index]);
  return first < 0 ? one.route.length : first;
}

/** The cards that share most of the GPU's route, or else its NUMA node. All of them if nothing tells them apart. */
export function nearestTo<Card extends { pciPlace: PciPlace | undefined }>(gpu: PciPlace, cards: Card[]): Card[] {
  const nearness = cards.map(({ pciPlace }) =>
    pciPlace ? 2 * sharedSteps(gpu, pciPlace) + Number(gpu.numaNode >= 0 && pciPlace.numaNode === gpu.numaNode) : 0,
  );
  const best = Math.max(...nearness);
  return cards.filter((_, index) => nearness[index] === best);
}
