// Where the holders of a cache are listed: among the labels of the cluster's members, or else on the engine itself.
import { createHash } from 'node:crypto';
import { lookup } from 'node:dns/promises';
import { readFileSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import * as v from 'valibot';
import {
  Condition,
  Deadline,
  FarlaneError,
  hasCode,
  isLoopback,
  isLoopbackHost,
  printable,
  signalOf,
  type WaitOptions,
} from '../../core/index.js';
import { parseMetadataUrl } from '../../metadata/index.js';
import type { Engine, Lapse, Member, MetadataStatus } from '../../transfer/index.js';
import { holderLabel } from '../protocol/messages.js';
import type { HolderInfo } from './placement.js';

/** A holder's place on the list. */
export interface Membership {
  sign(deadline: Deadline): Promise<void>;
  isLastSigner(deadline: Deadline): Promise<boolean>;
  close(options: WaitOptions): Promise<void>;
}

export interface Directory {
  /** As they are listed at this moment. */
  list(deadline: Deadline): Promise<HolderInfo[]>;
  watch(onStatus: (status: MetadataStatus) => void, deadline: Deadline): AsyncIterable<HolderInfo[]>;
  add(holder: HolderInfo, onLapse: (lapse: Lapse) => void, deadline: Deadline): Promise<Membership>;
  /** Has the holders that are off the list empty themselves when they return. */
  recall?(deadline: Deadline): Promise<void>;
}

/** Containers have names of their own, but share their host's kernel. The label `host` overrides it. */
export function hostOf(engine: Engine): string {
  const host = engine.labels.host ?? readFileSync('/proc/sys/kernel/random/boot_id');
  return createHash('sha256').update(host).digest('hex').slice(0, 12);
}

/** A service on another host has clients there, for which a loopback address leads nowhere, or to somebody else. */
async function checkReachable({ address, metadata }: Engine): Promise<void> {
  if (!isLoopback(address)) return;
  const ownHosts = Object.values(networkInterfaces()).flatMap(
    (entries) => entries?.map((entry) => entry.address) ?? [],
  );
  for (const { host } of parseMetadataUrl(metadata!.url).endpoints) {
    const found = await lookup(host || 'localhost', { all: true }).catch(() => []);
    if (found.some((each) => isLoopbackHost(each.address) || ownHosts.includes(each.address))) return;
  }
  const message = `cannot lend memory at the loopback address ${address}, since the metadata service ${metadata!.url} is on another host`;
  throw new FarlaneError('INVALID_ARGUMENT', message, {
    hint: "Listen where the other hosts reach this one, as with `listen: ':0'` or --listen :0, and give all the same secret (FARLANE_SECRET).",
  });
}

const lendsAlready = (name: string): FarlaneError =>
  new FarlaneError('NAME_IN_USE', `this engine lends memory to the cache ${JSON.stringify(name)} already`, {
    hint: 'Use that Cache, or open this one without `lendBytes`.',
  });

class ClusterDirectory implements Directory {
  readonly #engine: Engine;
  readonly #name: string;
  readonly #labelKey: string;
  /** A watch gives the same object for a member that has not changed. */
  readonly #parsed = new WeakMap<Member, HolderInfo[]>();

  constructor(engine: Engine, name: string) {
    this.#engine = engine;
    this.#name = name;
    this.#labelKey = `farlane/cache/${name}`;
  }

  async list(deadline: Deadline): Promise<HolderInfo[]> {
    return this.#holdersAmong(await this.#engine.members({ signal: signalOf(deadline) }));
  }

  async *watch(onStatus: (status: MetadataStatus) => void, deadline: Deadline): AsyncGenerator<HolderInfo[]> {
    for await (const members of this.#engine.watchMembers({ onStatus, signal: signalOf(deadline) })) {
      yield this.#holdersAmong(members);
    }
  }

  recall(deadline: Deadline): Promise<void> {
    return this.#engine.recallLabel(this.#labelKey, { signal: signalOf(deadline) });
  }

  async add(
    { id, lendBytes, host }: HolderInfo,
    onLapse: (lapse: Lapse) => void,
    deadline: Deadline,
  ): Promise<Membership> {
    await deadline.race(checkReachable(this.#engine));
    const labels = { [this.#labelKey]: JSON.stringify({ id, lendBytes, host }) };
    const added = await this.#engine
      .addLabels(labels, { onLapse, signal: signalOf(deadline) })
      .catch((error: unknown) => {
        throw hasCode(error, 'NAME_IN_USE') && !error.hint ? lendsAlready(this.#name) : error;
      });
    return {
      sign: (signing) => added.sign({ signal: signalOf(signing) }),
      isLastSigner: (reading) => added.isLastSigner({ signal: signalOf(reading) }),
      close: (options) => added.close(options),
    };
  }

  #holdersAmong(members: Member[]): HolderInfo[] {
    return members.flatMap((member) => {
      if (!this.#parsed.has(member)) this.#parsed.set(member, this.#parse(member));
      return this.#parsed.get(member)!;
    });
  }

  #parse({ id, name, address, labels }: Member): HolderInfo[] {
    const label = v.safeParse(v.pipe(v.string(), v.parseJson(), holderLabel), labels[this.#labelKey]);
    return label.success ? [{ ...label.output, engineId: id, name: name && printable(name), address }] : [];
  }
}

class EngineDirectory implements Directory {
  readonly #name: string;
  readonly #changed = new Condition();
  #holders: HolderInfo[] = [];

  constructor(name: string) {
    this.#name = name;
  }

  list(): Promise<HolderInfo[]> {
    return Promise.resolve(this.#holders);
  }

  async *watch(onStatus: (status: MetadataStatus) => void, deadline: Deadline): AsyncGenerator<HolderInfo[]> {
    onStatus('up');
    for (;;) {
      const changed = this.#changed.next();
      yield this.#holders;
      await deadline.race(changed);
    }
  }

  add(holder: HolderInfo): Promise<Membership> {
    if (this.#holders.length > 0) return Promise.reject(lendsAlready(this.#name));
    const list = (holders: HolderInfo[]): Promise<void> => {
      this.#holders = holders;
      return Promise.resolve(this.#changed.announce());
    };
    return list([holder]).then(() => ({
      sign: () => Promise.resolve(),
      isLastSigner: () => Promise.resolve(true),
      close: () => list([]),
    }));
  }
}

const engineDirectories = new WeakMap<Engine, Map<string, EngineDirectory>>();

export function directoryOf(engine: Engine, name: string): Directory {
  if (engine.metadata) return new ClusterDirectory(engine, name);
  const byName = engineDirectories.get(engine) ?? new Map<string, EngineDirectory>();
  engineDirectories.set(engine, byName);
  if (!byName.has(name)) byName.set(name, new EngineDirectory(name));
  return byName.get(name)!;
}
