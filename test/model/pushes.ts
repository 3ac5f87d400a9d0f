import { expect } from 'vitest';
import { type PushResult, push } from '../../src/index.js';
import { catchUp } from '../operations/push/scenario.js';
import type { Cluster } from '../support/cluster.js';
import { CHANGES, type ChangeName } from './changes.js';
import { prove } from './proof.js';
import { drawPace, type World } from './world.js';

export const MODES = ['auto', 'content', 'metadata', 'wal'] as const;
export type Mode = (typeof MODES)[number];

export function methodsOf(version: number): Mode[] {
  return version >= 17 ? ['content', 'metadata', 'wal'] : ['content', 'metadata'];
}

/** Backs `server` up, while the cluster goes on changing if `isBusy`, and proves the backup. */
export async function backUp(world: World, mode: Mode, { isBusy = false, server = world.server } = {}): Promise<void> {
  const { dice } = world;
  const names = Object.keys(CHANGES) as ChangeName[];
  const changes = Array.from({ length: isBusy ? dice.between(3, 6) : 0 }, () => dice.pick(names));
  const statements: string[] = [];
  const outcome = await pushAround(world, mode, server, async () => {
    for (const name of changes) statements.push(await world.change(name));
  });
  if (outcome instanceof Error) {
    const hasMoved = /ALTER DATABASE|DROP DATABASE (\w+).*CREATE DATABASE \1/s.test(statements.join(';'));
    if (!hasMoved || !outcome.message.includes('was moved or replaced')) throw outcome;
    world.count('pushes refused as a database moved');
    if (server !== world.server) await catchUp(server, world.server);
    return backUp(world, mode, { server });
  }
  const method = outcome.changes?.method;
  if (world.calmServer === server && server === world.server) {
    const available = methodsOf(server.version);
    const asked = available.includes(mode) ? mode : available.at(-1);
    // Timestamps say nothing about the pages that the parent skipped by WAL summaries.
    const isBarred = asked === 'metadata' && world.backups.at(-1).result.changes?.method === 'wal';
    expect(method, outcome.changes?.reason).toBe(isBarred ? 'content' : asked);
  }
  if (isBusy) world.count('pushes amid changes');
  await accept(world, outcome);
  world.calmServer = server;
}

/** Pushes, and runs `meanwhile` from the moment that the push enters one of its phases. */
export async function pushAround(
  world: World,
  mode: Mode,
  server: Cluster,
  meanwhile: (interrupt: () => void) => Promise<void>,
): Promise<PushResult | Error> {
  const controller = new AbortController();
  const trigger = world.dice.pick(['checkpoint', 'copying', 'copying']);
  world.journal.push(`push --changes ${mode} of ${server.dir} begins`);
  let side: Promise<unknown> | undefined;
  const outcome = await push({
    dir: server.dir,
    repos: [world.repo],
    changes: mode,
    pace: drawPace(world),
    readers: world.dice.between(1, 2),
    signal: controller.signal,
    onProgress: ({ phase }) => {
      if (phase === trigger) side ??= meanwhile(() => controller.abort()).catch((error) => error);
    },
  }).catch((error) => error);
  const failure = await side;
  if (failure) throw failure;
  return outcome;
}

/** Takes note of a backup, and proves it. */
export async function accept(world: World, result: PushResult): Promise<void> {
  const { id, changes, parent, postgres, bytesRead, bytesTotal, damagedPages, warnings } = result;
  const method = changes?.method ?? 'full';
  world.count(`pushes by ${method}`, `${id} on ${parent}: ${changes?.reason}; ${warnings.join('; ')}`);
  if (bytesRead < bytesTotal / 2) world.count(`pushes by ${method} that read under half`);
  if (postgres.role !== 'primary') world.count(`pushes of a ${postgres.role} server`);
  const parentTimeline = world.backups.find((backup) => backup.result.id === parent)?.result.postgres.timeline;
  if (parent && parentTimeline !== postgres.timeline) world.count(`pushes by ${method} across timelines`);
  if (result.bytesResumed > 0) world.count('pushes resumed');
  expect(damagedPages).toEqual([]);
  await world.mark();
  await prove(world, world.record(result));
}
