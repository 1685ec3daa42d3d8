import { test } from 'node:test';
import { Deadline, ignore } from '#src/core/index.js';
import { Catalogue } from '#src/store/catalogue.js';
import { internalsOf } from '#src/transfer/internals.js';
import { startNode } from './support.js';

test('the embedded catalogue tells of a version without being asked again, also with a long lease', async (context) => {
  const trainer = await startNode(context, { metadata: 'embedded' });
  const { engine } = await startNode(context, { metadata: `farlane://${trainer.address}` });
  const catalogue = new Catalogue(internalsOf(engine).cluster!, engine.id, 60_000);
  const life = new Deadline('following');
  let onNews: () => void = ignore;
  const following = catalogue.follow('model', () => onNews(), life);
  const news = () => Promise.race([following, new Promise<void>((resolve) => (onNews = resolve))]);
  // The first is the listing. A watch that the service refuses rejects the second.
  await news();
  await Promise.all([news(), trainer.store.publish('model', { weights: Buffer.from('new') })]);
  life.expire(new Error('the test is over'));
  await following.catch(ignore);
});
