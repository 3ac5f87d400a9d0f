import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { chownSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { copy, init, list, push, restore, verify, walFetch } from '../../../src/index.js';
import { openStorage } from '../../../src/storage/open.js';
import { valueIn, waitUntil } from '../../operations/push/scenario.js';
import { archived } from '../../recovery/story.js';
import { LAUNCHER_PATH } from '../../support/cli.js';
import { type Cluster, startCluster, startClusterAt } from '../../support/cluster.js';
import { s3Bucket } from '../../support/s3.js';
import { makeOwnedScratch, removeScratch } from '../../support/servers/scratch.js';
import { tempDir } from '../../support/temp.js';
import { MIB, noise } from '../../support/trees.js';

export interface Kind {
  store: 'directory' | 'S3';
  encrypted: boolean;
}

/** A repository, as the library takes it. */
export interface Place {
  repo: string;
  keyFile: string;
}

/** Two in three are directories. */
export const KINDS: Kind[] = [
  { store: 'directory', encrypted: false },
  { store: 'S3', encrypted: true },
  { store: 'directory', encrypted: true },
  { store: 'directory', encrypted: false },
  { store: 'S3', encrypted: false },
  { store: 'directory', encrypted: true },
];

export const flagsOf = ({ repo, keyFile }: Place) => ['--repo', repo, '--key-file', keyFile];

const ROWS = "SELECT md5(string_agg(id || note, '' ORDER BY id)) FROM notes";

/** A cluster of one small database and a tablespace, which knows what each of its backups must hold. */
export class Site {
  /** By backup id. */
  readonly #expected = new Map<string, { files: Record<string, string>; rows: string }>();
  /** Each backup that has been restored, with the `state` in which that was. */
  readonly #restored = new Set<string>();
  #changes = 0;

  private constructor(
    readonly cluster: Cluster,
    readonly tablespace: string,
    readonly scratch: string,
  ) {}

  static async open(): Promise<Site> {
    const cluster = await startCluster({
      initdbArgs: ['--wal-segsize=1'],
      // Only a checkpoint changes its files, so after a push they are as that push read them.
      settings: {
        archive_mode: 'on',
        autovacuum: 'off',
        bgwriter_lru_maxpages: 0,
        checkpoint_timeout: '1d',
        wal_keep_size: '4GB',
      },
    });
    const site = new Site(cluster, await cluster.ownedDir(), await cluster.ownedDir());
    await cluster.sql(`CREATE TABLESPACE space LOCATION '${site.tablespace}'`);
    await cluster.sql(
      'CREATE TABLE notes TABLESPACE space AS SELECT id, md5(id::text) AS note FROM generate_series(1, 5000) id',
    );
    writeFileSync(site.#keyFile, noise(32).toString('hex'), { mode: 0o600 });
    chownSync(site.#keyFile, cluster.owner.uid, cluster.owner.gid);
    return site;
  }

  /** Where there is no repository yet. */
  async newPlace({ store, encrypted }: Kind): Promise<Place> {
    const repo = store === 'S3' ? (await s3Bucket()).url : await makeOwnedScratch('repo', await tempDir());
    return { repo, keyFile: encrypted ? this.#keyFile : 'none' };
  }

  /** Makes a repository, to which the server archives from now on. */
  async archiveToNew(kind: Kind): Promise<Place> {
    const place = await this.newPlace(kind);
    await init(place);
    await this.#setArchiveCommand(`${LAUNCHER_PATH} wal-push "${flagsOf(place).join('" "')}" %p`);
    await this.change();
    await archived(this.cluster);
    return place;
  }

  /** From here on, finished segments wait. */
  async stopArchiving(): Promise<void> {
    await waitUntil(this.cluster, "NOT EXISTS (SELECT FROM pg_ls_archive_statusdir() WHERE name ~ 'ready$')");
    await this.#setArchiveCommand('');
  }

  /** Makes a full backup and an incremental with their WAL, and returns what clones that repository. `later` adds WAL. */
  async makeHistory(later?: () => Promise<void>): Promise<(kind: Kind) => Promise<Place>> {
    const plain = await this.archiveToNew(KINDS[0]);
    for (let backups = 0; backups < 2; backups++) {
      await this.change();
      await this.backUp(plain);
    }
    await later?.();
    await this.stopArchiving();
    const sealed = await this.newPlace({ store: 'directory', encrypted: true });
    await copy({ ...plain, to: sealed, readers: 1 });
    return async (kind) => {
      const [from, to] = [kind.encrypted ? sealed : plain, await this.newPlace(kind)];
      if (kind.store === 'directory') execFileSync('cp', ['-a', `${from.repo}/.`, to.repo]);
      else await upload(from.repo, to.repo);
      return to;
    };
  }

  async change(): Promise<void> {
    await this.cluster.sql('UPDATE notes SET note = md5(note) WHERE id % 50 = $1', [this.#changes++ % 50]);
  }

  async backUp(place: Place, options = {}): Promise<void> {
    await push({ dir: this.cluster.dir, repos: [place], readers: 1, ...options });
    await this.noteNewBackups(place);
  }

  /** Call it after each push, before anything changes. */
  async noteNewBackups(place: Place): Promise<void> {
    for (const id of await idsIn(place)) {
      if (!this.#expected.has(id))
        this.#expected.set(id, { files: filesOf(this.cluster.dir), rows: await this.rows() });
    }
  }

  rows(server = this.cluster): Promise<string> {
    return valueIn(server, ROWS);
  }

  /** The segments that PostgreSQL has been told are archived, or those that wait. */
  segments(status: 'done' | 'ready'): string[] {
    const pattern = new RegExp(`^(\\w{24})\\.${status}$`);
    return readdirSync(join(this.cluster.dir, 'pg_wal/archive_status'))
      .flatMap((name) => pattern.exec(name)?.[1] ?? [])
      .sort();
  }

  /**
   * Restores each listed backup and compares its files. With `starts`, a server recovers each, and its rows are read.
   * One that was restored in the same `state` before need only still have all its objects. Returns how many it restored.
   */
  async expectListedRestore(place: Place, { starts = false, state = '' } = {}): Promise<number> {
    let restored = 0;
    for (const backup of await idsIn(place)) {
      if (state && !starts && this.#restored.has(`${backup} ${state}`)) {
        expect((await verify({ ...place, backup, quick: true })).backups).toMatchObject([{ id: backup, ok: true }]);
        continue;
      }
      this.#restored.add(`${backup} ${state}`);
      restored++;
      const { parent, ...target } = await this.newTarget();
      await restore({ ...place, ...target, backup, toBackupEnd: true, noRecover: true, readers: 1 });
      this.expectFiles(target.dir, backup);
      if (starts) await this.expectRows(target.dir, backup);
      await removeScratch(parent);
    }
    return restored;
  }

  async newTarget() {
    const parent = await tempDir();
    return { parent, dir: join(parent, 'data'), tablespaceMap: { [this.tablespace]: join(parent, 'space') } };
  }

  expectFiles(dir: string, backup: string): void {
    expect(filesOf(dir)).toEqual(this.#expected.get(backup)?.files);
  }

  async expectRows(dir: string, backup: string): Promise<void> {
    expect(await this.recoveredRows(dir)).toBe(this.#expected.get(backup)?.rows);
  }

  async recoveredRows(dir: string): Promise<string> {
    const server = await startClusterAt(dir);
    await waitUntil(server, 'NOT pg_is_in_recovery()');
    return this.rows(server).finally(() => server.stop());
  }

  async expectFetchable(place: Place, names: string[]): Promise<void> {
    const { dir } = this.cluster;
    const path = join(this.scratch, 'fetched');
    for (const name of names) {
      expect(await walFetch({ ...place, dir, name, path })).toMatchObject({ name, found: true });
      expect(readFileSync(path).equals(readFileSync(join(dir, 'pg_wal', name))), name).toBe(true);
    }
  }

  /** Every archived segment from the start of the oldest listed backup on. */
  async expectWalFetchable(place: Place): Promise<void> {
    const [oldest] = (await list(place)).backups;
    if (!oldest) return;
    const first = await valueIn(this.cluster, `pg_walfile_name('${oldest.postgres?.startLsn}')`);
    const names = this.segments('done').filter((name) => name >= first);
    await this.expectFetchable(place, names);
  }

  get #keyFile(): string {
    return join(this.scratch, 'key');
  }

  async #setArchiveCommand(command: string): Promise<void> {
    await this.cluster.sql(`ALTER SYSTEM SET archive_command = '${command.replace(/%(?!p$)/g, '%%')}'`);
    await this.cluster.sql('SELECT pg_reload_conf()');
    await waitUntil(this.cluster, `current_setting('archive_command') ${command ? '<>' : '='} ''`);
  }
}

export async function idsIn(place: Place): Promise<string[]> {
  return (await list(place)).backups.map(({ id }) => id);
}

/** A hash of each file of the tables, the catalogs and the commit log. */
export function filesOf(dir: string): Record<string, string> {
  const paths = execFileSync('find', ['-L', 'base', 'global', 'pg_tblspc', 'pg_xact', '-type', 'f'], { cwd: dir });
  return Object.fromEntries(
    String(paths)
      .split('\n')
      .filter((path) => /\/\d[^/]*$|PG_VERSION|pg_filenode.map/.test(path))
      .map((path) => [
        path,
        createHash('sha1')
          .update(readFileSync(join(dir, path)))
          .digest('hex'),
      ]),
  );
}

export async function namesIn(url: string): Promise<string[]> {
  const storage = await openStorage({ url });
  const names = [];
  for await (const { name } of storage.list('')) names.push(name);
  await storage.close();
  return names.sort();
}

/** Equal for repositories of one kind in which a command has come equally far. */
export async function stateOf({ repo, keyFile }: Place): Promise<string> {
  const names = (await namesIn(repo)).map((name) => name.replace(/^keys\/.*|-\d{8}T[^/]*(?=\/)/, ''));
  return [repo.startsWith('s3:'), keyFile, ...names].join(' ');
}

async function upload(directory: string, url: string): Promise<void> {
  const [from, to] = [await openStorage({ url: directory }), await openStorage({ url })];
  for (const name of await namesIn(directory)) await to.put(name, await from.get(name, { maxBytes: 32 * MIB }));
  await Promise.all([from.close(), to.close()]);
}
