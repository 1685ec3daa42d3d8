import { ignore } from '../../../core/index.js';
import type { RdmaContext, Registrations } from '../../../rdma/index.js';
import type { ReplyOf } from '../../connect/messages.js';
import type { Exposure } from '../../exposures.js';

/**
 * The keys by which peers reach an engine's memory. A region gets remote rights only once it is exposed or granted.
 * Its grants share keys that last until it is closed, unless they ask for their own.
 */
export class RemoteKeys {
  readonly #cache: RdmaContext['registrations'];
  /** By the id of the exposure. */
  readonly #own = new Map<number, Registrations>();

  constructor(rdma: RdmaContext) {
    this.#cache = rdma.registrations;
  }

  /** Memory that cannot be locked is still exposed: other transports serve it, and an RDMA peer is told why. */
  async admit({ id, memory, access, grant }: Exposure): Promise<void> {
    if (grant && !grant.hasOwnKey) return;
    const registrations = this.#cache.ownKeys(memory, access);
    this.#own.set(id, registrations);
    // A grant is registered when a peer first asks for its keys.
    if (!grant) await registrations.ensure(true).catch(ignore);
  }

  async revoke({ id }: Exposure): Promise<void> {
    const registrations = this.#own.get(id);
    this.#own.delete(id);
    await registrations?.close();
  }

  /** Without `insist`, a device that has refused is not asked again before its pause is over. */
  async keysOf({ id, memory, access, grant }: Exposure, insist: boolean): Promise<ReplyOf<'rdmaKeys'>> {
    const sharesKey = grant && !grant.hasOwnKey;
    const registrations = sharesKey ? this.#cache.sharedKeys(grant.whole, access) : this.#own.get(id)!;
    // A peer insists when it has found no path, and may have none to the cards that are nearest to a GPU.
    if (insist) registrations.widen();
    // A peer that gets no key at all stays with another transport, so that answer should not be out of date.
    await registrations.ensure(insist, insist || registrations.slots === 0);
    const { address, list, pieceBytes, refusal } = registrations;
    const offset = sharesKey ? grant.offset : 0;
    const first = Math.floor(offset / pieceBytes);
    const end = Math.max(first + 1, Math.ceil((offset + memory.byteLength) / pieceBytes));
    return {
      address: address! + offset,
      pieceBytes,
      firstOffset: offset % pieceBytes,
      keys: Array.from(list, (registration) => registration?.remoteKeys.slice(first, end) ?? []),
      refusal: refusal && {
        code: refusal.code === 'LIMIT_EXCEEDED' ? refusal.code : 'UNSUPPORTED',
        message: refusal.message,
      },
    };
  }
}
