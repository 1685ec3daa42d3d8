import { FarlaneError, ignore, quote, type Deadline } from '../../core/index.js';
import { changeOfNote, isNote, noteOf, type CommittedLoad, type Owner } from '../disk/cluster-notes.js';
import { GraphFolder, type OpenedFolder, type WrittenArrays } from '../disk/folder.js';
import type { Built } from '../storage/backend.js';
import type { Change } from '../storage/change.js';
import { applyChange } from '../storage/layer-writer.js';
import { emptyPartition, type Partition } from '../storage/partition.js';

/** What a node has when it starts. */
export interface Restored {
  partition: Partition;
  loads: readonly CommittedLoad[];
  /** The next load, if the node was ready for it and did not hear whether it counts. */
  undecided?: Built;
}

/**
 * One node's folder. A load is written before it is decided, as a change or as held arrays, and counts once a note names it.
 * A change that no note names is passed over.
 */
export class NodeFolder {
  readonly #folder: GraphFolder;
  /** Until it is claimed. */
  #restored: Restored | undefined;
  readonly #loads: CommittedLoad[];
  #owner: Owner | undefined;
  /** How many of the loads the notes on the disk have. Undefined until there is a note. */
  #notedCount: number | undefined;
  /** Of a load that is undecided, or is not noted yet. */
  #held: WrittenArrays | undefined;

  private constructor({ folder, held }: OpenedFolder, owner: Owner | undefined, restored: Restored | undefined) {
    this.#folder = folder;
    this.#held = held?.arrays;
    this.#owner = owner;
    this.#restored = restored;
    this.#loads = [...(restored?.loads ?? [])];
    this.#notedCount = restored?.loads.length;
  }

  /** It reads all, so that the other nodes do not wait for that once they have met this one. */
  static async open(path: string, graph: string, nodeCount: number, deadline: Deadline): Promise<NodeFolder> {
    const opened = await GraphFolder.open(path, deadline);
    const { folder, base, changes } = opened;
    try {
      const notes = changes.filter(isNote).map(noteOf);
      const owner = notes[0]?.owner;
      if (!owner) {
        if (base || changes.length > 0) throw refusal(folder, 'a graph that was not in a cluster');
        return new NodeFolder(opened, undefined, undefined);
      }
      if (owner.graph !== graph)
        throw refusal(folder, `a part of the graph ${quote(owner.graph)}, and this is ${quote(graph)}`);
      if (owner.nodeCount !== nodeCount)
        throw refusal(folder, `a part of a cluster of ${owner.nodeCount}, and this one has ${nodeCount} members`);
      const loads = notes.flatMap((note) => note.loads);
      return new NodeFolder(opened, owner, await restore(opened, owner, loads, deadline));
    } catch (error) {
      await folder.close();
      throw error;
    }
  }

  /** Once, when the node knows its number. It gives nothing for a new folder. */
  claim(owner: Owner): Restored | undefined {
    if (this.#owner && this.#owner.node !== owner.node)
      throw refusal(this.#folder, `the part of node ${this.#owner.node}, and this is node ${owner.node}`);
    this.#owner = owner;
    const restored = this.#restored;
    this.#restored = undefined;
    return restored;
  }

  /** The load is synced when this resolves, and does not count yet. */
  async prepare({ partition, change }: Built, deadline: Deadline): Promise<void> {
    await this.#noteLoads();
    await this.#dropHeld();
    if (change) return this.#folder.append([change]);
    this.#held = await this.#folder.writeArrays(partition, deadline);
    await this.#folder.hold(this.#held);
  }

  /** At node 0. If it rejects, the prepared load does not count. */
  async decide(load: CommittedLoad): Promise<void> {
    this.#loads.push(load);
    await this.#noteLoads().catch((error: unknown) => {
      this.#loads.pop();
      throw error;
    });
  }

  /** For a prepared load that counts elsewhere. If no note can be written, the next load or the next start sees to it. */
  async accept(load: CommittedLoad): Promise<void> {
    this.#loads.push(load);
    await this.#noteLoads().catch(ignore);
  }

  /** For a load that does not count. What it cannot remove does no harm. */
  async drop(): Promise<void> {
    if (this.#notedCount === this.#loads.length) await this.#dropHeld().catch(ignore);
  }

  writeArrays(flat: Partition, deadline: Deadline): Promise<WrittenArrays> {
    return this.#folder.writeArrays(flat, deadline);
  }

  discard(arrays: WrittenArrays): Promise<void> {
    return this.#folder.discard(arrays);
  }

  /** To arrays and changes that have all the committed loads. */
  async switchTo(arrays: WrittenArrays, changes: readonly Change[]): Promise<void> {
    await this.#folder.switchTo(arrays, [changeOfNote({ owner: this.#owner!, loads: this.#loads }), ...changes]);
    this.#notedCount = this.#loads.length;
    if (arrays === this.#held) this.#held = undefined;
  }

  close(): Promise<void> {
    return this.#folder.close();
  }

  async #noteLoads(): Promise<void> {
    if (this.#notedCount === this.#loads.length) return;
    if (this.#held) return this.switchTo(this.#held, []);
    await this.#folder.append([changeOfNote({ owner: this.#owner!, loads: this.#loads.slice(this.#notedCount) })]);
    this.#notedCount = this.#loads.length;
  }

  async #dropHeld(): Promise<void> {
    if (this.#held) await this.#folder.discard(this.#held);
    this.#held = undefined;
  }
}

const refusal = ({ root }: GraphFolder, what: string): FarlaneError =>
  new FarlaneError('INVALID_ARGUMENT', `${quote(root)} holds ${what}`, {
    hint: 'Give each node the folder that it had, or an empty one. Nodes are numbered in the order of their names, or else of their addresses.',
  });

async function restore(
  { base, changes, held }: OpenedFolder,
  { node, nodeCount }: Owner,
  loads: CommittedLoad[],
  deadline: Deadline,
): Promise<Restored> {
  let partition = base ?? emptyPartition(node, nodeCount);
  const written = changes.filter((change) => !isNote(change));
  for (const change of written) {
    if (change.loadCount === partition.loadCount + 1 && change.generation === loads[partition.loadCount]?.generation)
      ({ partition } = await applyChange(partition, change, deadline));
  }
  if (held) return { partition, loads, undecided: { partition: held.flat, change: undefined } };
  const last = written.at(-1);
  const isUndecided = last?.loadCount === partition.loadCount + 1;
  return { partition, loads, undecided: isUndecided ? await applyChange(partition, last, deadline) : undefined };
}
