import { allowBriefly, FarlaneError, hasCode, ignore, printable, randomId, type Deadline } from '../../core/index.js';
import type { Peer, Service } from '../../transfer/index.js';
import type { Version } from '../storage/partition.js';
import { Member, titleOf } from './member.js';
import type { ClusterRequests, Hello, Usage } from './messages.js';
import type { ClusterSettings } from './options.js';
import { isAbsence, membersPrefix, pollUntil, RollCall, type Answer } from './roll-call.js';

const WITHDRAW_LIMIT_MS = 1000;
const LOST_HINT = 'Every node is needed. If that one has ended, start it again as it was started before.';

export interface MembershipEvents {
  usage(): Usage;
  /** After that many loads, or after all if there are fewer. */
  versionUpTo(loadCount: number): Version;
  onRestart(): void;
  /** A member has told what it uses, or has been lost. */
  onChange(): void;
}

/** Who the nodes are. They are numbered in the order of their identities: an engine's name, or else its address. */
export class Membership {
  node = 0;
  others: Member[] = [];
  readonly #settings: ClusterSettings;
  readonly #service: Service<ClusterRequests>;
  readonly #events: MembershipEvents;
  readonly #identity: string;
  readonly #run = randomId();
  readonly #watched = new WeakSet<Peer>();
  #identities: string[] | undefined;
  #opening: Deadline | undefined;

  constructor(settings: ClusterSettings, service: Service<ClusterRequests>, events: MembershipEvents) {
    this.#settings = settings;
    this.#service = service;
    this.#events = events;
    this.#identity = printable(settings.engine.name ?? settings.engine.address);
  }

  get title(): string {
    return titleOf(this.node, this.#identity);
  }

  /** `prepare` runs once the nodes have their numbers, and before any of them can count on us. */
  async meet(prepare: () => Promise<void>, deadline: Deadline): Promise<void> {
    const { engine, cluster, targets } = this.#settings;
    const rollCall = new RollCall(this.#settings, (target) => this.#greet(target));
    this.#opening = deadline;
    try {
      if (!targets) await cluster!.publish(this.#entryKey(), engine.name!, deadline);
      const identities = this.#number(await rollCall.run(deadline));
      await prepare();
      this.#identities = identities;
      await Promise.all(this.others.map((member) => pollUntil(() => this.#agree(member, deadline), deadline)));
    } catch (error) {
      if (!hasCode(error, 'TIMEOUT') || !deadline.expired) throw error;
      const undecided = this.others.filter(({ usage }) => !usage).map(({ title }) => title);
      const what = this.#identities ? `${undecided.join(', ')} did not find all members` : rollCall.describeMissing();
      const hint = 'Start every member, with the same `members`, `name` and `secret`.';
      throw new FarlaneError('TIMEOUT', `${error.message}: ${what}`, { hint, cause: error });
    } finally {
      this.#opening = undefined;
    }
  }

  answer(hello: Hello, from: Peer): Hello {
    try {
      this.#hear(hello, from);
    } catch (error) {
      // Later, so that the other side gets its answer first, from which it learns the same.
      setImmediate(() => this.#opening?.expire(error));
    }
    return this.#hello(hello.version.loadCount);
  }

  memberAt(peer: Peer): Member {
    const member = this.others.find((other) => other.peer.id === peer.id);
    if (member && this.#identities) return member;
    throw new FarlaneError('PEER_UNREACHABLE', 'it does not know this engine as a member of the graph');
  }

  /** Asks it now, since a node that is stopped or cut off still looks connected. */
  async loadCountOf(member: Member, deadline: Deadline): Promise<number> {
    return (await member.call(deadline, (peer) => member.send(peer, 'hello', this.#hello(), deadline))).usage.loadCount;
  }

  async leave(deadline: Deadline): Promise<void> {
    const { cluster, targets } = this.#settings;
    if (!targets) await allowBriefly(cluster!.withdraw(this.#entryKey()), WITHDRAW_LIMIT_MS, deadline);
  }

  #entryKey(): string {
    return membersPrefix(this.#settings) + this.#settings.engine.name!;
  }

  #hello(loadCount = Infinity): Hello {
    const { memberCount } = this.#settings;
    const [usage, version] = [this.#events.usage(), this.#events.versionUpTo(loadCount)];
    return { identity: this.#identity, run: this.#run, memberCount, members: this.#identities, usage, version };
  }

  async #greet(target: string): Promise<Answer | undefined> {
    const { engine } = this.#settings;
    if (target === engine.address || target === engine.name) return undefined;
    const peer = await engine.connect(target);
    if (peer.id === engine.id) return undefined;
    const hello = await this.#service.ask(peer, 'hello', this.#hello());
    this.#hear(hello, peer);
    return { target, peer, hello };
  }

  #number(answers: Answer[]): string[] {
    const identities = [this.#identity, ...answers.map(({ hello }) => hello.identity)].sort();
    const twice = identities.find((identity, index) => identity === identities[index + 1]);
    if (twice !== undefined || identities.length < this.#settings.memberCount) {
      throw new FarlaneError('INVALID_ARGUMENT', `two of the members are both ${twice ?? this.#identity}`, {
        hint: 'List each engine once, and give no two the same name.',
      });
    }
    this.node = identities.indexOf(this.#identity);
    this.others = answers
      .map(({ target, peer, hello: { identity, run } }) => {
        const reconnect = async (): Promise<Peer> => {
          const answer = await this.#greet(target).catch((error: unknown) => {
            if (!hasCode(error, 'UNSUPPORTED', 'PEER_UNREACHABLE')) throw error;
            // It has been reached before, so advice on where it listens would mislead.
            throw new FarlaneError('PEER_UNREACHABLE', error.message, { hint: LOST_HINT, cause: error });
          });
          if (answer?.hello.identity === identity && answer.hello.members) return answer.peer;
          throw new FarlaneError('PEER_UNREACHABLE', `the engine at ${printable(target)} has not joined the graph`);
        };
        return new Member({
          node: identities.indexOf(identity),
          identity,
          service: this.#service,
          peer,
          run,
          reconnect,
        });
      })
      .sort((left, right) => left.node - right.node);
    return identities;
  }

  async #agree(member: Member, deadline: Deadline): Promise<boolean> {
    try {
      await member.call(deadline, async (peer) => this.#hear(await member.send(peer, 'hello', this.#hello()), peer));
    } catch (error) {
      if (!isAbsence(error)) throw error;
    }
    return member.usage !== undefined;
  }

  #hear({ identity, run, memberCount, members, usage, version }: Hello, peer: Peer): void {
    const ours = this.#identities;
    const hint = 'Give every node the same members. One that restarts must keep its name, or without one its address.';
    const differ = (theirs: string, own: string): FarlaneError =>
      new FarlaneError('INVALID_ARGUMENT', `${identity} has ${theirs}, but ${this.#identity} has ${own}`, { hint });
    if (memberCount !== this.#settings.memberCount)
      throw differ(`${memberCount} members`, String(this.#settings.memberCount));
    if (members && !members.includes(this.#identity))
      throw differ(`the members ${members.join(', ')}`, 'no place there');
    if (!members || !ours) return;
    if (JSON.stringify(members) !== JSON.stringify(ours))
      throw differ(`the members ${members.join(', ')}`, ours.join(', '));
    const member = this.others.find((other) => other.identity === identity);
    if (!member) return;
    const own = this.#events.versionUpTo(version.loadCount);
    if (own.loadCount === version.loadCount && own.generation !== version.generation) {
      const message = `${member.title} and ${this.title} hold parts of different graphs: their first ${own.loadCount} loads had different input`;
      throw new FarlaneError('INVALID_ARGUMENT', message, {
        hint: 'Give each node the folder that it had in this cluster, or an empty one.',
      });
    }
    if (member.run !== run) this.#events.onRestart();
    Object.assign(member, { peer, run, usage });
    if (!this.#watched.has(peer)) peer.closed.then(() => this.#events.onChange(), ignore);
    this.#watched.add(peer);
    this.#events.onChange();
  }
}
