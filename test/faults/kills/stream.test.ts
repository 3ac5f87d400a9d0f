import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { keepCommitting, startService, waitForService } from '../../operations/wal-stream/service.js';
import { notesIn } from '../../recovery/story.js';
import { beginStory } from '../../server/story.js';
import { DEFAULT_VERSION } from '../../support/cluster.js';
import { Dice } from '../../support/dice.js';
import { SEEDS, sized } from '../../support/soak.js';

const ROUNDS = sized({ slice: 2, soak: 25 });

test.each(SEEDS)('no kill of a synchronous service or its server loses a commit (seed %i)', async (seed) => {
  const dice = new Dice(`stream kills ${seed}`);
  const { cluster, repo, backUp, recover } = await beginStory(DEFAULT_VERSION, { archives: true });
  await backUp();
  const acknowledged: string[] = [];
  for (let round = 0; round < ROUNDS; round++) {
    let service = startService(cluster, repo, '--synchronous');
    await waitForService(cluster);
    const load = keepCommitting(cluster, `round ${round}`);
    await load.reach(dice.between(1, 150));
    await service.end('SIGKILL');
    service = startService(cluster, repo, '--synchronous');
    await load.reach(load.acknowledged.length + dice.between(5, 150));
    await sleep(dice.between(0, 20));
    await Promise.all([service.end('SIGKILL'), cluster.stop('immediate')]);
    await load.stop();
    acknowledged.push(...load.acknowledged.map(({ note }) => note));

    const { server } = await recover();
    const restored = new Set(await notesIn(server));
    expect(acknowledged.filter((note) => !restored.has(note))).toEqual([]);
    await server.stop('immediate');
    await cluster.start();
  }
});
