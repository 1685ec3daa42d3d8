import { closeSync, openSync, readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { Engine, type DmabufSource, type ExposeOptions, type Region } from 'farlane';

/** What the simulated card takes for a dma-buf: a memfd. Only the test sees its bytes, as a GPU's owner would. */
export class GpuMemory implements AsyncDisposable {
  readonly bytes: Buffer;
  readonly path: string;
  readonly #holder: Engine;

  private constructor(holder: Engine, region: Region) {
    this.#holder = holder;
    this.bytes = region.view();
    this.path = region.share().path;
  }

  static async allocate(byteLength: number): Promise<GpuMemory> {
    const holder = await Engine.start({ transports: ['tcp'] });
    return new GpuMemory(holder, await holder.allocate(byteLength));
  }

  /** The descriptor is closed as soon as the call has begun, so the region must live on its own copy. */
  register(engine: Engine, part: Omit<DmabufSource, 'dmabufFd'> = {}, options?: ExposeOptions): Promise<Region> {
    const dmabufFd = openSync(this.path, 'r+');
    const registering = engine.register({ dmabufFd, ...part }, options);
    closeSync(dmabufFd);
    return registering;
  }

  /** How often this process has it open, and mapped. */
  uses(): { descriptors: number; mappings: number } {
    const { ino } = statSync(this.path);
    const isOurs = (name: string): boolean =>
      statSync(`/proc/self/fd/${name}`, { throwIfNoEntry: false })?.ino === ino &&
      readlinkSync(`/proc/self/fd/${name}`).includes('memfd');
    const mappings = readFileSync('/proc/self/maps', 'utf8').match(new RegExp(` ${ino} +/memfd`, 'g'));
    return { descriptors: readdirSync('/proc/self/fd').filter(isOurs).length, mappings: mappings?.length ?? 0 };
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#holder.close();
  }
}
