import assert from 'node:assert/strict';
import { Engine } from 'farlane';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { freshBytes } from '../../../support/rig.js';
import { describeCard, failedRequests, oneLink } from './card.js';
import { ChangingOwner } from './changing-owner.js';

const REGION_BYTES = 64 * KiB;

/** Each case waits out the owner's grace of a second, so not every combination is here. */
const cases = [
  ['the name moves', 'write', 10],
  ['the name moves', 'write', 21],
  ['the name moves', 'read', 21],
  ['the memory is registered again', 'write', 10],
  ['the memory is registered again', 'read', 21],
  ['the region closes', 'write', 21],
  ['the region closes', 'read', 10],
] as const;

describeCard('a stale key that the card has given to another region', {}, ({ fabric, test }) => {
  for (const [change, op, status] of cases) {
    test(`${change} while the initiator is blocked, and its ${op} gets status ${status}`, async () => {
      fabric.setStaleKeyStatus(status);
      await using owner = new ChangingOwner(oneLink.owner, REGION_BYTES);
      await using engine = await Engine.start(oneLink.initiator);
      const remote = await (await engine.connect(await owner.address)).region('data');
      const local = await engine.allocate(REGION_BYTES);
      await remote.read(local);
      local.view().set(freshBytes(REGION_BYTES));
      const { first, second, bystander } = owner.data;
      const actual = { local: local.view(), first, second, bystander };
      const expected = {
        local: Buffer.from(local.view()),
        first: Buffer.from(first),
        second: Buffer.from(second),
        bystander: Buffer.from(bystander),
      };

      owner.changeWhileBlocked(change);
      if (change === 'the region closes') {
        await assert.rejects(remote[op](local), withCode('REGION_GONE'));
      } else {
        await remote[op](local);
        const holder = change === 'the name moves' ? 'second' : 'first';
        if (op === 'write') expected[holder] = expected.local;
        else expected.local = expected[holder];
      }
      assert.ok(failedRequests(fabric) > 0, 'the stale key was never used');
      for (const name of ['local', 'first', 'second', 'bystander'] as const) {
        assertBytes(actual[name], expected[name], `the ${name} memory`);
      }
    });
  }
});
