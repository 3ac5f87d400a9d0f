import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, vi } from 'vitest';
import { ownMountPoints, unmount } from '../../../src/fuse/mounts.js';
import type { ServedServer } from '../../../src/index.js';
import { packName } from '../../../src/repository/format/layout.js';
import { Repository } from '../../../src/repository/repository.js';
import { dataExtentsOf } from '../../../src/repository/spans/file-list.js';
import { openStorage } from '../../../src/storage/open.js';
import { cleanUpLater } from '../../support/cleanup.js';
import { spawnCli } from '../../support/cli.js';
import { PostgresServer } from '../../support/servers/postgres-server.js';
import { announcementOf } from '../../support/servers/processes.js';

/** Runs `serve` or `mount` until it is ready. */
export async function stay(command: string, dir: string, args: string[], options = {}) {
  cleanUpLater(async () => {
    const tablespaces = args.flatMap((arg) => /=(\/.*)/.exec(arg)?.[1] ?? []);
    for (const point of [dir, ...tablespaces].flatMap(mountsIn)) await unmount(point);
  });
  const child = spawnCli([command, dir, '--json', '--readers', '1', ...args], options);
  let said = '';
  child.stderr.on('data', (text) => {
    said += text;
  });
  const ready = await announcementOf<ServedServer>(child, child.outcome);
  const end = (signal: NodeJS.Signals) => {
    child.kill(signal);
    return child.outcome;
  };
  const says = (text: string) => vi.waitFor(() => expect(said).toContain(text), { timeout: 90_000, interval: 20 });
  return { ready, outcome: child.outcome, end, says };
}

export async function startServing(dir: string, args: string[], options = {}) {
  const served = await stay('serve', dir, args, options);
  return { ...served, server: PostgresServer.at(served.ready), filled: () => served.says('the download has ended') };
}

export function mountsIn(dir: string): string[] {
  return ownMountPoints().filter((point) => `${point}/`.startsWith(`${dir}/`));
}

/** Damages every frame of a file in the newest backup of a plain repository, and returns how to undo that. */
export async function spoil(repo: string, path: string): Promise<() => void> {
  const repository = new Repository(await openStorage({ url: repo }), new AbortController().signal);
  await repository.mustExist();
  const backup = (await repository.listBackups()).at(-1);
  const extents = [];
  for await (const entry of repository.entriesOf(await repository.readManifest(backup)))
    if (entry.path === path) extents.push(...entry.spans.flatMap(({ layers }) => layers.flatMap(dataExtentsOf)));
  expect(extents).not.toEqual([]);
  const flip = () => {
    for (const [pack, offset, bytes] of extents) {
      const object = join(repo, packName('data', backup.source, pack));
      const content = readFileSync(object);
      for (let at = offset; at < offset + bytes; at++) content[at] ^= 1;
      writeFileSync(object, content);
    }
  };
  flip();
  return flip;
}
