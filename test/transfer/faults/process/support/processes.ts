import { readdirSync, readFileSync } from 'node:fs';
import { Engine } from 'farlane';
import type { EngineOptions } from '../../../../support/drivers.js';
import { HostProcess } from '../../../../support/host-process.js';
import { Inbox } from '../../../../support/inbox.js';
import { Rig } from '../../../../support/rig.js';
import { waitUntil } from '../../../../support/waiting.js';
import type { Actor } from './actor.js';
import type { TransportCase } from './cases.js';

export function startActor(host: Pick<HostProcess, 'startDriver'>, options: EngineOptions) {
  return host.startDriver<Actor>(new URL('./actor.js', import.meta.url), options);
}

/** A signal takes effect some time after it is sent, thread by thread. */
export async function stop(host: HostProcess): Promise<void> {
  host.signal('SIGSTOP');
  const folder = `/proc/${host.pid}/task`;
  await waitUntil('every thread has stopped', () =>
    readdirSync(folder).every((thread) => readFileSync(`${folder}/${thread}/stat`, 'utf8').includes(') T ')),
  );
}

/** This process makes the calls, and a process of the test's own is their target. */
export async function startTarget(setup: TransportCase) {
  const host = new HostProcess();
  const rig = await Rig.start({ ...setup, host });
  return {
    host,
    rig,
    async [Symbol.asyncDispose]() {
      host.signal('SIGCONT');
      await rig.close().finally(() => host.close());
    },
  };
}

/** This process is the target, and another makes the calls: one of the test's own, unless it is given. */
export async function startSender(setup: TransportCase, sharedHost?: HostProcess) {
  const host = sharedHost ?? new HostProcess();
  const engine = await Engine.start(setup.owner);
  const actor = await startActor(host, setup.initiator);
  const inbox = new Inbox(engine);
  const caller = await actor.call(engine.address);
  const [hello] = await inbox.take(1);
  return {
    host,
    engine,
    actor,
    caller,
    peer: hello!.from,
    async [Symbol.asyncDispose]() {
      host.signal('SIGCONT');
      const sender = sharedHost ? await actor.engine() : host;
      await sender.close().finally(() => engine.close({ timeoutMs: 0 }));
    },
  };
}
