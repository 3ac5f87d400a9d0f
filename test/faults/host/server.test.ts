import { beforeAll, describe, expect, test } from 'vitest';
import { list, push } from '../../../src/index.js';
import { callsOf, Stage } from '../../operations/prune/stage.js';
import { createNumbers, expectNumbers, newPath, restoreAndStart, waitUntil } from '../../operations/push/scenario.js';
import { leftovers } from '../../operations/push/source/copy-source.js';
import { spawnCli } from '../../support/cli.js';
import { type Cluster, startCluster } from '../../support/cluster.js';
import { Dice } from '../../support/dice.js';
import { IS_SOAK, SEEDS, sized, tally } from '../../support/soak.js';

const restart = (mode) => (server: Cluster) => server.stop(mode).then(() => server.start());
const EVENTS = {
  'a restart': restart('fast'),
  'a crash': restart('immediate'),
  'the end of its connection': (server: Cluster) =>
    server.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'direct-backup'"),
  'a promotion': (server: Cluster) => server.sql('SELECT pg_promote()'),
};

let primary: Cluster;
beforeAll(async () => {
  primary = await startCluster({ initdbArgs: ['--wal-segsize=1'] });
  await createNumbers(primary, 'numbers');
});

const serverFor = async (event: string) => (event === 'a promotion' ? primary.standby() : primary);
const backUp = ({ dir, conninfo }: Cluster, repo) => push({ dir, dbname: conninfo, repos: [repo], readers: 1 });
const expectNothingHeld = (server: Cluster) => expect.poll(() => leftovers(server), { timeout: 60_000 }).toEqual([]);

async function expectRestores(server: Cluster, repo) {
  const restored = await restoreAndStart(server, repo, { readers: 1 });
  await expectNumbers(restored, 'numbers');
  await restored.remove();
}

test.each(Object.keys(EVENTS))(
  '%s ends the command long before it has read everything',
  async (event) => {
    const server = await serverFor(event);
    const repo = await newPath();
    // Minutes of reading.
    const flags = ['--readers=1', '--max-read-rate=64KiB/s', '--dbname', server.conninfo];
    const command = spawnCli(['push', server.dir, '--repo', repo, ...flags]);
    const isCopying = "application_name = 'direct-backup' AND state = 'idle' AND backend_type = 'client backend'";
    await waitUntil(server, 'SELECT count(*) > 0 FROM pg_replication_slots');
    await waitUntil(server, `SELECT count(*) > 0 FROM pg_stat_activity WHERE ${isCopying}`);

    await EVENTS[event](server);

    const { status, stderr } = await command.outcome;
    expect(status, stderr).toBe(1);
    expect(stderr).toMatch(event === 'a promotion' ? /promoted/ : /connection/);
    await expectNothingHeld(server);
    expect((await list({ repo })).backups).toEqual([]);
    await backUp(server, repo);
    if (IS_SOAK || event === 'a promotion') await expectRestores(server, repo);
    tally('server faults', { [event]: 1 });
  },
  60_000,
);

describe.each(SEEDS)('seed %i', (seed) => {
  test('whenever the server is disturbed, a push fails or its backup restores', async () => {
    const dice = new Dice(`server ${seed}`);
    const events = dice.deal(Object.keys(EVENTS));
    const calls = await callsOf(new Stage(), (repo) => backUp(primary, repo));
    const first = calls.findIndex(({ name }) => name.startsWith('jobs/'));
    for (let round = 0; round < sized({ slice: 1, soak: 16 }); round++) {
      const event = events.next().value;
      const server = await serverFor(event);
      const stage = new Stage();
      const at = dice.between(first, calls.length - 1);
      const repo = stage.pausing(at, () => EVENTS[event](server));
      const outcome = await backUp(server, repo).catch((error) => error);
      const story = `${event} before ${calls[at].verb} ${calls[at].name}: ${outcome.message}`;
      expect(repo.paused(), story).toBeDefined();
      await repo.paused();
      await expectNothingHeld(server);
      if (outcome instanceof Error) {
        expect(outcome.code, story).toMatch(/^(POSTGRES_CONNECTION|CLUSTER_CHANGED)$/);
        expect(await stage.ids(), story).toEqual([]);
        await backUp(server, stage);
      }
      await expectRestores(server, stage);
      if (server !== primary) await server.remove();
      tally('server faults', { [event]: 1 });
    }
  });
});
