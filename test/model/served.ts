// The same proofs when the backup is served, not restored.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { newPath, valueIn } from '../operations/push/scenario.js';
import { startServing } from '../operations/serve/scenario.js';
import { programsOf } from '../server/story.js';
import { type Cluster, startClusterAt } from '../support/cluster.js';
import { freePort, outcomeOf } from '../support/servers/processes.js';
import { sized } from '../support/soak.js';
import { checkRows, examine, newTablespaces } from './proof.js';
import type { Backup, World } from './world.js';

const KILLS = sized({ slice: 2, soak: 6 });
const COMMITTED = '(SELECT count(*) FROM bench.pgbench_history)';
const IS_BALANCED = `(SELECT sum(abalance) FROM bench.pgbench_accounts) = (SELECT coalesce(sum(delta), 0) FROM bench.pgbench_history)`;

function argumentsFor({ repo, server }: World, { result }: Backup): string[] {
  return ['--repo', repo, '--backup', result.id, '--to-backup-end', '--pg-bin', programsOf(server.version)];
}

export async function proveServed(world: World, backup: Backup): Promise<void> {
  world.count('copies served', backup.result.id);
  const { server, end } = await startServing(await newPath(), [...argumentsFor(world, backup), '--max-cache', '16MiB']);
  await checkRows(backup, server);
  expect((await end('SIGINT')).status).toBe(0);
}

/** With pgbench at work in a schema of its own, and kills while the download is slow. */
export async function proveFilled(world: World, backup: Backup): Promise<void> {
  const dir = await newPath();
  const moves = Object.entries(await newTablespaces(backup)).flatMap((move) => ['--tablespace-map', move.join('=')]);
  const args = [...argumentsFor(world, backup), ...moves, '--fill', '--port', `${await freePort()}`];
  let acknowledged = 0;
  const expectCommits = async (server: Cluster) => {
    expect(Number(await valueIn(server, COMMITTED))).toBeGreaterThanOrEqual(acknowledged);
    expect(await valueIn(server, IS_BALANCED)).toBe(true);
  };
  for (let kill = 0; kill < KILLS; kill++) {
    world.count('fills killed', backup.result.id);
    const { server, end } = await startServing(dir, [...args, '--max-read-rate', '2MB/s']);
    const pgbench = (...words: string[]) =>
      outcomeOf(server.spawn('pgbench', [...words, "options='-c search_path=bench'"]));
    if (kill === 0) {
      await server.sql('CREATE SCHEMA bench');
      expect((await pgbench('--initialize', '--init-steps=dtGp')).status).toBe(0);
    } else await expectCommits(server);
    const load = pgbench('--no-vacuum', '--client=2', '--time=60');
    while (Number(await valueIn(server, COMMITTED)) <= acknowledged) await sleep(20);
    if (world.dice.oneIn(2)) await server.sql('CHECKPOINT');
    await sleep(world.dice.between(0, 500));
    // What a query can see has been acknowledged, or is about to be.
    acknowledged = Number(await valueIn(server, COMMITTED));
    await end('SIGKILL');
    await load;
  }
  const { server, filled, end } = await startServing(dir, args);
  await expectCommits(server);
  await filled();
  expect((await end('SIGINT')).status).toBe(0);
  // Each kill was a crash, which empties unlogged tables.
  const postgres = { ...backup.result.postgres, role: 'primary' as const };
  await examine(world, { ...backup, result: { ...backup.result, postgres } }, await startClusterAt(dir));
}
