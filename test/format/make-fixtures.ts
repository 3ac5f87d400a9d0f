// Makes what is in fixtures/1. Those are never made again: this is their record, and the start of the next format's.
//
//   scripts/build && npx esbuild test/format/make-fixtures.ts --bundle --platform=node --format=esm \
//     --packages=external --external:'../../dist/*' --outfile=build/format/make.js && node build/format/make.js NEW_DIR
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import os from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { drill, init, keyAdd, pin, prune, push, verify } from '../../dist/index.js';
import { openStorage } from '../../dist/storage/open.js';
import { initDataDirectory } from '../support/servers/data-directory.js';
import { isolateEnvironment } from '../support/servers/environment.js';
import { PostgresServer } from '../support/servers/postgres-server.js';
import { SERVER_OWNER } from '../support/servers/scratch.js';
import { postgresProgram } from '../support/servers/tools.js';
import { contentsOfBackup, contentsOnDisk } from './contents.js';
import { Repository } from './reader/repository.js';

const MIB = 2 ** 20;
const HOME = '/tmp/fixture';
const PASSPHRASE = 'sésame, ouvre-toi';
const VERSION = 18;
const at = (path: string) => join(HOME, path);
const [plain, encrypted] = [{ repo: at('plain') }, { repo: at('encrypted'), keyFile: at('key') }];
const repos = [plain, encrypted];
const tuning = { readers: 1, compressLevel: 19, pace: 'off' } as const;
const expected = { passphrase: PASSPHRASE, backups: [], wal: {} };

const output = resolve(process.argv[2]);
fs.mkdirSync(HOME);
try {
  os.hostname = () => 'fixture';
  syncBuiltinESMExports();
  isolateEnvironment(HOME);
  fs.writeFileSync(encrypted.keyFile, `${randomBytes(32).toString('hex')}\n`, { mode: 0o600 });
  for (const repo of repos) await init(repo);
  await keyAdd({ ...encrypted, newPassphrase: PASSPHRASE, label: 'spare' });
  await backUpCluster();
  await backUpDirectory();
  fs.mkdirSync(output, { recursive: true });
  for (const name of ['plain', 'encrypted', 'key']) fs.cpSync(at(name), join(output, name), { recursive: true });
  fs.writeFileSync(join(output, 'expected.json'), `${JSON.stringify(expected, null, 1)}\n`);
} finally {
  fs.rmSync(HOME, { recursive: true });
}

async function backUpCluster() {
  for (const dir of ['data', 'tablespace', 'etc', 'archived']) fs.mkdirSync(at(dir), { mode: 0o700 });
  fs.writeFileSync(at('etc/pg_hba.conf'), 'local all all trust\nlocal replication all trust\n');
  // A script keeps the checkout's path out of postgresql.conf.
  const walPush = `"${resolve('bin/direct-backup')}" wal-push --compress-level 19`;
  const places = `--repo ${plain.repo} --repo 'file://${encrypted.repo}?key-file=${encrypted.keyFile}'`;
  fs.writeFileSync(at('archive'), `#!/bin/sh\n${walPush} ${places} "$1" && cp "$1" ${at('archived')}\n`, {
    mode: 0o755,
  });
  execFileSync('chown', ['-R', `${SERVER_OWNER.uid}:${SERVER_OWNER.gid}`, HOME]);
  await initDataDirectory(at('data'), { version: VERSION, initdbArgs: ['--wal-segsize=1'] });
  fs.writeFileSync(at('data/postgresql.conf'), '');
  const settings = { hba_file: at('etc/pg_hba.conf'), autovacuum: 'off', wal_recycle: 'off', summarize_wal: 'on' };
  const server = await PostgresServer.start(at('data'), { scratch: HOME, saveSettings: true, settings });
  const until = async (condition: string) => {
    const deadline = Date.now() + 30_000;
    while (!(await server.sql(`SELECT ${condition} AS holds`))[0].holds) {
      assert(Date.now() < deadline, server.log());
      await sleep(100);
    }
  };
  const note = (text: string) => server.sql('INSERT INTO notes (note) VALUES ($1)', [text]);
  const archive = async () => {
    const [{ name }] = await server.sql('SELECT pg_walfile_name(pg_switch_wal()) AS name');
    await until(`pg_stat_file('pg_wal/archive_status/${name}.done', true) IS DISTINCT FROM NULL`);
  };
  try {
    await server.sql('UPDATE pg_database SET datistemplate = false');
    for (const database of ['template0', 'template1']) await server.sql(`DROP DATABASE ${database}`);
    await server.sql(`CREATE TABLESPACE fast LOCATION '${at('tablespace')}'`);
    await server.sql(`CREATE TABLE notes (id serial, note text);
      CREATE TABLE numbers TABLESPACE fast AS SELECT n, n % 7 AS day FROM generate_series(1, 10000) n;
      CREATE UNIQUE INDEX ON numbers (n); CREATE INDEX ON numbers (day)`);
    // An index long enough to be transformed, with posting lists and single entries.
    await server.sql(`CREATE TABLE repeats AS SELECT n * 2 / 3 AS n FROM generate_series(1, 30000) n;
      CREATE INDEX ON repeats (n)`);
    await server.sql('SELECT pg_switch_wal(); CHECKPOINT');
    await server.sql(`ALTER SYSTEM SET archive_mode = on`);
    await server.sql(`ALTER SYSTEM SET archive_command = '${at('archive')} %p'`);
    await server.stop();
    execFileSync(postgresProgram(VERSION, 'pg_resetwal'), [at('data')], { ...SERVER_OWNER, cwd: '/' });
    await server.start();

    await note('full');
    const { id, source } = await backUp('full', server.dir);
    await note('trimmed');
    await archive();
    await note('incremental');
    await server.sql('UPDATE numbers SET n = n WHERE n = 5000');
    await backUp('incremental', server.dir);
    for (const repo of repos) await pin({ ...repo, backup: id });
    for (const repo of repos) await prune({ ...repo, keepLast: 9, keepWal: 1 });
    await server.sql("SELECT pg_create_restore_point('before')");
    // A record that runs through a whole segment.
    await server.sql("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 2100000))");
    await note('first timeline');
    await archive();

    await server.stop();
    fs.writeFileSync(at('data/standby.signal'), '');
    await server.start();
    await server.sql('SELECT pg_promote()');
    await note('second timeline');
    await archive();
    await server.stop();
    await backUp('stopped', server.dir, { isStill: true });
    await server.start();
    await note('last');
    await archive();
    await server.stop('immediate');

    // These fail for want of template1, and so record a problem.
    const pgBin = dirname(postgresProgram(VERSION, 'postgres'));
    for (const repo of repos) assert((await drill({ ...repo, scratch: HOME, pace: 'off', pgBin })).recorded);
    const names = new Repository(plain.repo).wal(source).map(({ name }) => name);
    expected.wal = contentsOnDisk(at('archived'), names);
    for (const name of names) expected.wal[name] = expected.wal[name].split(' ')[1];
  } finally {
    await server.remove();
  }
}

async function backUpDirectory() {
  const dir = at('files');
  const lines = (count: number) => Array.from({ length: count }, (_, n) => `line ${n % 1000}\n`).join('');
  const overwrite = (name: string, offset: number, bytes: Buffer) => {
    const descriptor = fs.openSync(join(dir, name), 'r+');
    fs.writeSync(descriptor, bytes, 0, bytes.length, offset);
    fs.closeSync(descriptor);
  };
  fs.mkdirSync(join(dir, 'empty directory'), { recursive: true, mode: 0o750 });
  fs.writeFileSync(join(dir, 'a moving start'), Buffer.concat([randomBytes(MIB), Buffer.from(lines(130_000))]));
  fs.writeFileSync(join(dir, 'empty'), '');
  fs.writeFileSync(join(dir, 'noise'), randomBytes(3000), { mode: 0o600 });
  fs.writeFileSync(join(dir, 'shrinks'), lines(20_000));
  fs.writeFileSync(Buffer.from(`${dir}/caf\xe9`, 'latin1'), 'Latin-1');
  fs.writeFileSync(join(dir, 'café 🐘'), 'UTF-8');
  fs.symlinkSync(Buffer.from('caf\xe9', 'latin1'), join(dir, 'link'));
  // The cap makes packs so small that the first frame has one to itself. It is gone once this backup is pruned.
  for (const repo of repos) await push({ dir, repos: [repo], ...tuning, maxUploadRate: 1_000_000 });

  overwrite('a moving start', 0, Buffer.alloc(MIB));
  fs.writeFileSync(join(dir, 'two spans'), 'start');
  overwrite('two spans', 128 * MIB, Buffer.from('end'));
  const { source } = await backUp('directory', dir, { isStill: true });
  fs.rmSync(join(dir, 'two spans'));
  fs.truncateSync(join(dir, 'shrinks'), 160_000);
  await backUp('directory again', dir, { isStill: true });
  for (const repo of repos) await prune({ ...repo, source, keepLast: 2 });

  for (const repo of repos) {
    await leaveJobRecords(repo, dir);
    // A pack that is mended after verify has found it damaged keeps its mark.
    const id = Object.keys(read(repo).backups().at(-1).contents.packs.data).at(-1);
    const pack = join(repo.repo, 'data', source, id.slice(0, 2), id);
    const sound = fs.readFileSync(pack);
    fs.writeFileSync(pack, Buffer.from(sound).fill(0, sound.length - 16));
    await verify({ ...repo, source, pace: 'off' });
    fs.writeFileSync(pack, sound);
  }
}

/** From jobs that may not delete: a push that cannot store its manifest, one that is interrupted, and a prune. */
async function leaveJobRecords(repo, dir: string) {
  const storage = await openStorage({ url: repo.repo });
  const refuse = () => Promise.reject(new Error('refused'));
  let interrupt: AbortController | undefined;
  const put = (name, ...rest) => {
    if (name.startsWith('data/')) interrupt?.abort();
    return name.startsWith('backups/') ? refuse() : storage.put(name, ...rest);
  };
  const limited = new Proxy(storage, {
    get: (_, key) => ({ put, delete: refuse })[key] ?? storage[key]?.bind?.(storage) ?? storage[key],
  });
  const source = expected.backups.at(-1).source;
  await assert.rejects(prune({ ...repo, repo: limited, source, keepLast: 1 }));
  fs.writeFileSync(join(dir, 'noise'), randomBytes(3000));
  await assert.rejects(push({ dir, repos: [{ ...repo, repo: limited }], ...tuning }));
  interrupt = new AbortController();
  await assert.rejects(push({ dir, repos: [{ ...repo, repo: limited }], ...tuning, signal: interrupt.signal }));
  await storage.close();
}

/** Records what the backup holds. Where the source is still, that is checked against it. */
async function backUp(title: string, dir: string, { isStill = false } = {}) {
  const result = await push({ dir, repos, ...tuning });
  const [contents, other] = repos.map(read).map((repository) =>
    contentsOfBackup(
      repository,
      repository.backups().find(({ summary }) => summary.id === result.id),
    ),
  );
  assert.deepEqual(other, contents);
  const own = Object.keys(contents).filter((path) => !path.startsWith('direct-backup.config'));
  if (isStill) assert.deepEqual({ ...contents, ...contentsOnDisk(dir, own) }, contents);
  expected.backups.push({ title, id: result.id, source: result.source, contents });
  return result;
}

function read({ repo, keyFile }: { repo: string; keyFile?: string }) {
  return new Repository(repo, keyFile && fs.readFileSync(keyFile));
}
