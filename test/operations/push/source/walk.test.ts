import { execFileSync } from 'node:child_process';
import { chmodSync, mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { dirname, join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { decodePath, encodePath } from '../../../../src/common/paths.js';
import { ClusterRules } from '../../../../src/operations/push/source/cluster-files.js';
import { walkTree } from '../../../../src/operations/push/source/walk-tree.js';
import type { DataDirectory } from '../../../../src/postgres/data-directory.js';
import { tempDir } from '../../../support/temp.js';
import { collect, copySource, open } from './copy-source.js';

/** Makes a tree from `dir/`, `file` and `link -> target`. */
async function tree(...specs: string[]) {
  const root = await tempDir();
  for (const spec of specs) {
    const [path, target] = spec.split(' -> ');
    const location = encodePath(join(root, path));
    mkdirSync(encodePath(dirname(join(root, path))), { recursive: true });
    if (target) symlinkSync(target, location);
    else if (path.endsWith('/')) mkdirSync(location);
    else writeFileSync(location, 'data');
  }
  return root;
}

describe('a plain directory', () => {
  test('is listed depth first in byte order, whatever the names', async () => {
    const names = [
      'a b',
      'a\nb',
      'a=#\\',
      'B',
      'é',
      '\uff5e',
      '😀',
      decodePath(Buffer.of(0x61, 0xff)),
      'postmaster.pid',
    ];
    const dir = await tree(...names, 'a/z', 'empty/');
    const { paths, info, copy, source, warnings } = await copySource(dir);
    const sorted = [...names, 'a', 'empty'].sort((a, b) => Buffer.compare(encodePath(a), encodePath(b)));
    expect(paths).toEqual(['', ...sorted.flatMap((name) => (name === 'a' ? ['a', 'a/z'] : name))]);
    expect(readdirSync(copy, 'latin1')).toEqual(readdirSync(dir, 'latin1'));
    expect((await source.scan()).bytes).toBe(40);
    expect([info, source.systemId, warnings]).toEqual([null, null, []]);
  });

  test('keeps links as links, and warns of those that lead outside, of FIFOs, sockets and clusters', async () => {
    const root = await tree(
      'data/f',
      'data/in -> f',
      'data/out -> ../data2',
      'data/loop -> loop',
      'data/pg/PG_VERSION',
      'data/pg/global/',
      'data2/x',
    );
    execFileSync('mkfifo', [join(root, 'data/pipe')]);
    const socket = createServer().listen(join(root, 'data/socket'));
    onTestFinished(() => void socket.close());
    const { entries, warnings } = await copySource(join(root, 'data'));
    expect(entries.get('out')).toMatchObject({ type: 'symlink', target: '../data2' });
    expect([entries.has('pipe'), entries.has('socket')]).toEqual([false, false]);
    expect(warnings).toEqual([
      expect.stringContaining('data/out is stored as a link'),
      expect.stringContaining('data/pg is a PostgreSQL cluster'),
      expect.stringContaining('data/pipe is not backed up'),
      expect.stringContaining('data/socket is not backed up'),
    ]);
  });

  test('gives a bounded number of warnings', async () => {
    const dir = await tree(...Array.from({ length: 50 }, (_, i) => `link${i} -> ../elsewhere`));
    expect((await copySource(dir)).warnings).toHaveLength(11);
  });

  test('leaves out what vanishes during the walk', async () => {
    const dir = await tree('a', 'b/c', 'd', 'e');
    const paths = [];
    for await (const { path } of (await open(dir)).source.entries()) {
      paths.push(path);
      if (path === 'a') for (const name of ['b', 'd']) rmSync(join(dir, name), { recursive: true });
    }
    expect(paths).toEqual(['', 'a', 'e']);
  });

  test('fails on a directory that cannot be read, unless it is the lost+found of root', async () => {
    const isRoot = process.geteuid?.() === 0;
    const dir = await tree('lost+found/', 'private/');
    // Only root can make a directory that belongs to root; anyone else's lost+found is an ordinary directory.
    const locked = isRoot ? ['lost+found', 'private'] : ['private'];
    for (const name of locked) chmodSync(join(dir, name), 0);
    const { source } = await open(dir);
    if (isRoot) process.seteuid?.(65534);
    const failure = await collect(source.entries()).catch((error) => error);
    if (isRoot) process.seteuid?.(0);
    chmodSync(join(dir, 'private'), 0o700);
    expect(failure).toMatchObject({ code: 'PERMISSION_DENIED', message: expect.stringContaining('/private') });
  });

  test('stops when aborted', async () => {
    const abort = new AbortController();
    const { source } = await open(await tree('a'), { signal: abort.signal });
    abort.abort();
    await expect(source.scan()).rejects.toMatchObject({ code: 'ABORTED' });
  });

  test('must exist and be a directory', async () => {
    const dir = await tree('file');
    for (const name of ['file', 'absent'])
      await expect(open(join(dir, name))).rejects.toMatchObject({ code: 'PATH_NOT_FOUND' });
  });
});

describe('a cluster', () => {
  async function walk(...specs: string[]) {
    const root = await tree(...specs);
    const control = { catalogVersion: 1, checksums: true, pageSize: 8192, blocksPerSegment: 131072 };
    const cluster = { dir: join(root, 'data'), version: 18, control } as DataDirectory;
    const rules = new ClusterRules(cluster, true);
    const warnings: string[] = [];
    const entries = [...walkTree(cluster.dir, rules, (warning) => warnings.push(warning))];
    expect(entries.filter(({ type }) => type === 'symlink')).toEqual([]);
    const files = entries.filter(({ type }) => type === 'file').map(({ path }) => path);
    return {
      root,
      entries,
      files,
      paths: entries.map(({ path }) => path),
      warnings,
      tablespaces: rules.tablespaces,
      missed: rules.missedTablespaces,
    };
  }

  test('has each tablespace once: chained, in place, inside it or around it, and only its own version', async () => {
    const { root, files, tablespaces, warnings } = await walk(
      ...['far/PG_18_1/5/10', 'far/PG_17_1/5/10', 'hop -> far', 'data/pg_tblspc/1 -> ../../hop'],
      'data/pg_tblspc/2/PG_18_1/5/20',
      ...['data/inner/PG_18_1/5/30', 'data/pg_tblspc/3 -> ../inner'],
      ...['PG_18_1/5/40', 'data/pg_tblspc/4 -> ../..'],
    );
    expect(files).toEqual([1, 2, 3, 4].map((oid) => `pg_tblspc/${oid}/PG_18_1/5/${oid}0`));
    expect(tablespaces).toEqual([
      { oid: 1, location: `${root}/far` },
      { oid: 3, location: `${root}/data/inner` },
      { oid: 4, location: root },
    ]);
    expect(warnings).toEqual([]);
  });

  test('notes a tablespace that is not there', async () => {
    const { missed } = await walk(
      'unmounted/',
      'data/pg_tblspc/1 -> ../../unmounted',
      'data/pg_tblspc/2 -> ../../gone',
    );
    expect([...missed]).toEqual([1, 2]);
  });

  test('follows links, but not round in circles', async () => {
    const { files, warnings } = await walk(
      'logs/today',
      'logs/back -> ../data',
      'key',
      'data/log -> ../logs',
      'data/server.key -> ../key',
      'data/up -> ..',
      'data/self -> self',
    );
    expect(files).toEqual(['log/today', 'server.key']);
    expect(warnings).toEqual(
      ['log.*back is not followed', 'self is not backed up', 'up is not followed'].map((text) =>
        expect.stringMatching(text),
      ),
    );
  });

  test('keeps transient directories empty, linked or not, and leaves WAL and pg_control for last', async () => {
    const { paths } = await walk(
      ...['data/wal/000000010000000000000001', 'data/wal/archive_status/x.done', 'data/pg_wal -> wal'],
      ...[
        'data/pg_stat_tmp -> ../gone',
        'data/pg_replslot/slot/state',
        'data/global/pg_control',
        'data/postmaster.pid',
      ],
    );
    expect(paths).toEqual(['', 'global', 'pg_replslot', 'pg_stat_tmp', 'pg_wal', 'pg_wal/archive_status', 'wal']);
  });
});
