import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { copy, init, list, prune, push, restore, verify, walFetch, walPush } from '../../../src/index.js';
import { UNFINISHED_MARKER } from '../../../src/operations/restore/target/unfinished-marker.js';
import { createNumbers, expectNumbers, newPath, restoreAndStart } from '../../operations/push/scenario.js';
import { leftovers } from '../../operations/push/source/copy-source.js';
import { archivingCluster } from '../../operations/wal-push/scenario.js';
import { spawnCli } from '../../support/cli.js';
import type { Outcome } from '../../support/servers/processes.js';
import { tempDir } from '../../support/temp.js';
import { describeTree, KIB, noise, treeOf } from '../../support/trees.js';

const HANG_MS = 60_000;

/** One run of the real command, in places of its own. */
export interface Trial {
  args: string[];
  cwd?: string;
  /** What it reads, and what it writes. */
  from: string;
  to?: string;
  /** Its exit code when it fails. */
  failure: number;
  /** Checks what it left, whether it failed or not; then that the same job works when nothing is wrong. */
  expectSoundAfter(outcome: Outcome): Promise<void>;
}

export type Commands = Awaited<ReturnType<typeof prepareCommands>>;

/** A trial of each command, on data that all of them share. */
export async function prepareCommands() {
  const server = await archivingCluster();
  const { cluster } = server;
  await createNumbers(cluster, 'numbers');
  const [segment] = (await server.finishSegments(1)).slice(-1);
  const walFile = { dir: cluster.dir, path: `pg_wal/${segment}` };
  await walPush({ ...walFile, repos: [server.repo] });

  const dir = await treeOf({ large: noise(1500 * KIB), 'a/odd': noise(8193), 'a/b/empty': '', 'c/small': 'abc' });
  symlinkSync('large', join(dir, 'link'));
  const stocked = await newPath();
  const trees = new Map([[(await push({ dir, repos: [stocked], readers: 1 })).id, describeTree(dir)]]);
  writeFileSync(join(dir, 'large'), noise(100 * KIB, 'later'), { flag: 'r+' });
  const tree = describeTree(dir);
  const firstOnly = await copyOf(stocked);
  trees.set((await push({ dir, repos: [stocked], readers: 1 })).id, tree);

  const idsIn = async (repo: string) => (await list({ repo })).backups.map(({ id }) => id);
  const expectAllRestore = async (repo: string) => {
    for (const backup of await idsIn(repo)) {
      const restored = await restore({ dir: await newPath(), repo, backup, readers: 1 });
      expect(describeTree(restored.dir)).toEqual(trees.get(backup) ?? tree);
    }
  };
  const newRepository = async () => (await init({ repo: await newPath() })).url;
  const expectCommitsAsTold = (added: string[], { status, stderr }: Outcome) => {
    if (status === 0) expect(added).toHaveLength(1);
    else for (const id of added) expect(stderr).toContain(`backup ${id} may exist`);
  };
  const isSegment = (path: string) => readFileSync(path).equals(readFileSync(server.walPath(segment)));

  return {
    async 'push of a directory'(): Promise<Trial> {
      const repo = await copyOf(firstOnly);
      return {
        ...{ args: ['push', dir, '--repo', repo, '--changes=content'], from: dir, to: repo, failure: 1 },
        async expectSoundAfter(outcome) {
          expectCommitsAsTold((await idsIn(repo)).slice(1), outcome);
          await push({ dir, repos: [repo], readers: 1 });
          await expectAllRestore(repo);
        },
      };
    },

    async 'push of a server'(): Promise<Trial> {
      const repo = await newRepository();
      const { conninfo: dbname } = cluster;
      return {
        ...{ args: ['push', cluster.dir, '--repo', repo, '--dbname', dbname], from: cluster.dir, to: repo, failure: 1 },
        async expectSoundAfter(outcome) {
          await expect.poll(() => leftovers(cluster), { timeout: HANG_MS }).toEqual([]);
          const added = await idsIn(repo);
          expectCommitsAsTold(added, outcome);
          if (added.length === 0) await push({ dir: cluster.dir, dbname, repos: [repo], readers: 1 });
          const restored = await restoreAndStart(cluster, repo, { readers: 1 });
          await expectNumbers(restored, 'numbers');
          await restored.remove();
        },
      };
    },

    async restore(): Promise<Trial> {
      const target = await newPath();
      return {
        ...{ args: ['restore', target, '--repo', stocked], from: stocked, to: target, failure: 1 },
        async expectSoundAfter({ status }) {
          const names = existsSync(target) ? readdirSync(target) : [];
          // Only the last sync can fail once the marker is gone, and by then everything is there.
          if (status !== 0 && (names.length === 0 || names.includes(UNFINISHED_MARKER))) {
            await restore({ dir: target, repo: stocked, delta: names.length > 0, readers: 1 });
          }
          expect(describeTree(target)).toEqual(tree);
        },
      };
    },

    async verify(): Promise<Trial> {
      const repo = await copyOf(stocked);
      return {
        ...{ args: ['verify', '--repo', repo], from: repo, failure: 1 },
        async expectSoundAfter() {
          expect(existsSync(join(repo, 'damaged'))).toBe(false);
          expect(await verify({ repo, readers: 1 })).toMatchObject({ ok: true });
        },
      };
    },

    async copy(): Promise<Trial> {
      const to = await newRepository();
      return {
        ...{ args: ['copy', '--repo', stocked, '--to', to], from: stocked, to, failure: 1 },
        async expectSoundAfter({ status }) {
          if (status !== 0) {
            expect(await verify({ repo: to, quick: true })).toMatchObject({ ok: true });
            await copy({ repo: stocked, to, readers: 1 });
          }
          expect(await idsIn(to)).toEqual([...trees.keys()]);
          await expectAllRestore(to);
        },
      };
    },

    async prune(): Promise<Trial> {
      const repo = await copyOf(stocked);
      const { id } = await push({ dir, repos: [repo], full: true, readers: 1 });
      return {
        ...{ args: ['prune', '--repo', repo, '--keep-last=1'], from: repo, to: repo, failure: 1 },
        async expectSoundAfter({ status }) {
          await expectAllRestore(repo);
          if (status !== 0) await prune({ repo, keepLast: 1 });
          expect(await idsIn(repo)).toEqual([id]);
          await expectAllRestore(repo);
        },
      };
    },

    async 'wal-push'(): Promise<Trial> {
      const repo = await newRepository();
      return {
        ...{
          args: ['wal-push', '--repo', repo, walFile.path],
          cwd: cluster.dir,
          from: cluster.dir,
          to: repo,
          failure: 1,
        },
        async expectSoundAfter({ status }) {
          if (status !== 0) await walPush({ ...walFile, repos: [repo] });
          const path = await newPath();
          await walFetch({ dir: cluster.dir, repo, name: segment, path });
          expect(isSegment(path)).toBe(true);
        },
      };
    },

    async 'wal-fetch'(): Promise<Trial> {
      const { repo } = server;
      const to = await tempDir();
      const path = join(to, 'RECOVERYXLOG');
      return {
        ...{ args: ['wal-fetch', '--repo', repo, segment, path], cwd: cluster.dir, from: repo, to, failure: 126 },
        async expectSoundAfter({ status }) {
          expect(readdirSync(to)).toEqual(status === 0 ? ['RECOVERYXLOG'] : []);
          if (status !== 0) await walFetch({ dir: cluster.dir, repo, name: segment, path });
          expect(isSegment(path)).toBe(true);
        },
      };
    },
  };
}

/** Runs the command with a preload, which `envFor` tells where to log. Returns the lines of that log too. */
export async function runTrial({ args, cwd }: Trial, envFor: (log: string) => NodeJS.ProcessEnv) {
  const log = await newPath();
  writeFileSync(log, '');
  const child = spawnCli(args, { cwd, env: envFor(log) });
  const timer = setTimeout(() => child.kill('SIGKILL'), HANG_MS);
  const outcome = await child.outcome.finally(() => clearTimeout(timer));
  const lines = readFileSync(log, 'utf8').split('\n').slice(0, -1);
  return { ...outcome, lines, failed: lines.filter((line) => line.startsWith('FAILED')) };
}

async function copyOf(repo: string): Promise<string> {
  const path = await newPath();
  cpSync(repo, path, { recursive: true });
  return path;
}
