import {
  checkFunction,
  checkWaitOptions,
  closeWithin,
  Deadline,
  FarlaneError,
  ignore,
  OptionNames,
  randomId,
  waitOptionNames,
  type WaitOptions,
} from '../core/index.js';
import { readLabels, type Cluster, type Labels, type Lapse } from '../metadata/index.js';

export interface AddLabelsOptions extends WaitOptions {
  /** Is called when the engine finds that it is no longer listed, and before it is listed again. */
  onLapse?: (lapse: Lapse) => void;
}

export interface AddedLabels extends AsyncDisposable {
  /** Leaves a signature for these labels in the service. It outlasts the lease, until any engine signs for them again. */
  sign(options?: WaitOptions): Promise<void>;
  /** Whether the latest signature for each of them is that of this object's latest `sign`. */
  isLastSigner(options?: WaitOptions): Promise<boolean>;
  close(options?: WaitOptions): Promise<void>;
}

const optionNames = OptionNames.of<AddLabelsOptions>()(['onLapse', 'signal', 'timeoutMs']);

/** The labels that an engine publishes: those that its program has chosen, and those added by what stands on it. */
export class OwnLabels {
  readonly #cluster: Cluster | undefined;
  readonly #added = new Set<Labels>();

  constructor(
    public chosen: Labels,
    cluster: Cluster | undefined,
  ) {
    this.#cluster = cluster;
  }

  async set(labels: Labels, deadline: Deadline): Promise<void> {
    const all = merge([labels, ...this.#added]);
    this.chosen = labels;
    await this.#cluster?.setLabels(all, deadline);
  }

  async add(labels: Labels, options: AddLabelsOptions): Promise<AddedLabels> {
    optionNames.check(options);
    checkWaitOptions(options);
    const { onLapse } = options;
    if (onLapse !== undefined) checkFunction('onLapse', onLapse);
    const taken = Object.keys(labels).find((key) => [...this.#added].some((added) => Object.hasOwn(added, key)));
    if (taken !== undefined) {
      throw new FarlaneError('NAME_IN_USE', `the label ${JSON.stringify(taken)} has been added already`);
    }
    merge([this.chosen, ...this.#added, labels]);
    using deadline = new Deadline('adding the labels', options);
    let stopWatching = ignore;
    const remove = async (closing: Deadline): Promise<void> => {
      stopWatching();
      // If the service does not hear of it now, it does later, or the engine's lease ends.
      if (this.#added.delete(labels)) await this.set(this.chosen, closing).catch(ignore);
    };
    const close = (closeOptions: WaitOptions = {}): Promise<void> => closeWithin(closeOptions, remove);
    this.#added.add(labels);
    try {
      // The watch begins first, since others may act on the labels as soon as the service has them.
      let isPublished = false;
      const listener = (lapse: Lapse): void => void (isPublished && onLapse?.(lapse));
      if (onLapse && this.#cluster)
        stopWatching = await this.#cluster.watchForLapses(Object.keys(labels), listener, deadline);
      await this.set(this.chosen, deadline);
      isPublished = true;
    } catch (error) {
      await remove(deadline);
      throw error;
    }
    return { ...this.#signerOf(Object.keys(labels)), close, [Symbol.asyncDispose]: close };
  }

  #signerOf(labelKeys: string[]): Pick<AddedLabels, 'sign' | 'isLastSigner'> {
    let signature: string | undefined;
    return {
      sign: async (options = {}) => {
        waitOptionNames.check(options);
        checkWaitOptions(options);
        using deadline = new Deadline('signing for the labels', options);
        signature = randomId();
        await this.#cluster?.signLabels(labelKeys, signature, deadline);
      },
      isLastSigner: async (options = {}) => {
        waitOptionNames.check(options);
        checkWaitOptions(options);
        using deadline = new Deadline("reading the labels' signatures", options);
        const latest = (await this.#cluster?.signaturesOf(labelKeys, deadline)) ?? [];
        return signature !== undefined && latest.every((each) => each === signature);
      },
    };
  }
}

/** Throws if they are too large together. */
const merge = (parts: Labels[]): Labels =>
  readLabels(Object.fromEntries(parts.flatMap((part) => Object.entries(part))));
