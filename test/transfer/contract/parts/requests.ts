import { assertBytes, MiB } from '../../../support/bytes.js';
import { freshBytes } from '../../../support/rig.js';
import type { Contract } from '../contract.js';

export function requests({ test }: Contract): void {
  test('a request reaches its handler after the bytes of an awaited write, and brings back bytes', async (rig) => {
    const { region, remote } = await rig.target(MiB);
    rig.adopt(await region.answerWithBytes('contents'));
    const bytes = freshBytes(MiB);
    await remote.write(bytes);
    assertBytes(await rig.peer.request('contents'), bytes);
  });
}
