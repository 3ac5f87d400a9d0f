import { execFileSync } from 'node:child_process';
import { chmod, chown, writeFile } from 'node:fs/promises';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { connect } from '../../../src/postgres/client/connect.js';
import { Session } from '../../../src/postgres/client/session.js';
import { readPostmaster } from '../../../src/postgres/postmaster-pid.js';
import { type Cluster, startCluster } from '../../support/cluster.js';
import { tempDir } from '../../support/temp.js';

const initdbArgs = ['--wal-segsize=1'];

afterEach(() => vi.unstubAllEnvs());

async function logIn({ dir }: Pick<Cluster, 'dir'>, dbname?: string, signal = new AbortController().signal) {
  const postmaster = await readPostmaster(dir);
  if (!postmaster) throw new Error('the server is not running');
  const warnings: string[] = [];
  const session = await connect({ dir, postmaster, dbname, signal, warn: (warning) => warnings.push(warning) });
  const row = await session.queryRow(
    'SELECT user, current_database() AS database, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()',
  );
  await session.close();
  return { ...row, warnings };
}

async function admit(cluster: Cluster, rules: string) {
  await cluster.stop();
  await writeFile(join(cluster.dir, 'pg_hba.conf'), `${rules}\n`);
  await cluster.start();
}

test('with nothing said, it finds the socket and a role, and falls back to template1', async () => {
  const cluster = await startCluster({ initdbArgs, templates: true });
  expect(await logIn(cluster)).toMatchObject({ user: 'postgres', database: 'postgres', warnings: [] });
  await cluster.run('dropdb', ['--maintenance-db=template1', 'postgres']);
  expect(await logIn(cluster)).toMatchObject({
    database: 'template1',
    warnings: [expect.stringContaining('CREATE DATABASE')],
  });
  await expect(logIn(cluster, 'absent')).rejects.toMatchObject({
    code: 'POSTGRES_CONNECTION',
    hint: expect.stringContaining('name a database'),
  });
});

test.each([
  ['is empty', '', 'CLUSTER_NOT_CLEAN', 'process and port'],
  ['is all zeros', '\0'.repeat(100), 'CLUSTER_NOT_CLEAN', 'process and port'],
  ['ends after the process', `${process.pid}\n/data\n`, 'CLUSTER_NOT_CLEAN', 'process and port'],
  ['has no process', 'none\n/data\n1\n6000\n/sockets\n', 'CLUSTER_NOT_CLEAN', 'process and port'],
  ['has an impossible port', `${process.pid}\n/data\n1\n70000\n/sockets\n`, 'CLUSTER_NOT_CLEAN', 'process and port'],
  ['has no socket or address', `${process.pid}\n/data\n1\n6000\n\n\n`, 'POSTGRES_CONNECTION', 'no socket directory'],
])('no connection is tried when postmaster.pid %s', async (_, text, code, words) => {
  const open = vi.spyOn(Session, 'open').mockRejectedValue(new Error('a connection was tried'));
  onTestFinished(() => open.mockRestore());
  const dir = await tempDir();
  await writeFile(join(dir, 'postmaster.pid'), text);
  await expect(logIn({ dir })).rejects.toMatchObject({ code, message: expect.stringContaining(words) });
  expect(open).not.toHaveBeenCalled();
});

test('a password comes from the string, the environment or a private password file, and is never shown', async () => {
  const cluster = await startCluster({ initdbArgs });
  await cluster.sql(`ALTER ROLE postgres PASSWORD 's3:cret'`);
  await admit(cluster, 'local all all scram-sha-256');
  const passfile = join(await tempDir(), 'pgpass');
  vi.stubEnv('PGPASSFILE', passfile);
  const isRequired = { code: 'POSTGRES_CONNECTION', message: expect.stringContaining('a password is required') };

  await expect(logIn(cluster)).rejects.toMatchObject(isRequired);
  await expect(logIn(cluster, 'password=wr0ng')).rejects.toThrow(/^(?!.*wr0ng).*password authentication failed/);
  expect(await logIn(cluster, 'postgres://postgres:s3%3Acret@')).toMatchObject({ user: 'postgres' });
  await writeFile(passfile, `localhost:${cluster.port}:*:postgres:s3\\:cret\n`, { mode: 0o600 });
  expect(await logIn(cluster)).toMatchObject({ user: 'postgres' });
  await chmod(passfile, 0o644);
  await expect(logIn(cluster)).rejects.toMatchObject(isRequired);
  vi.stubEnv('PGPASSWORD', 's3:cret');
  expect(await logIn(cluster)).toMatchObject({ user: 'postgres' });
});

test("when peer authentication refuses someone other than the cluster's owner, the hint is sudo", async () => {
  const cluster = await startCluster({ initdbArgs });
  await admit(cluster, 'local all all peer');
  const hint = process.getuid?.() === cluster.owner.uid ? 'pg_hba.conf' : 'sudo -u ';
  await expect(logIn(cluster, 'user=stranger')).rejects.toMatchObject({
    code: 'POSTGRES_CONNECTION',
    hint: expect.stringContaining(hint),
  });
});

test('over TCP, sslmode decides whether TLS is used and what is verified', async () => {
  const cluster = await startCluster({ initdbArgs, settings: { listen_addresses: '127.0.0.1' } });
  const over = (settings: string) => logIn(cluster, `host=127.0.0.1 user=postgres ${settings}`);
  expect(await over('')).toMatchObject({ ssl: false });
  await expect(over('sslmode=require')).rejects.toThrow('does not support SSL');

  const [key, cert] = ['server.key', 'server.crt'].map((name) => join(cluster.dir, name));
  const request = 'req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=db.test'.split(' ');
  execFileSync('openssl', [...request, '-keyout', key, '-out', cert], { stdio: 'ignore' });
  await chown(key, cluster.owner.uid, cluster.owner.gid);
  await cluster.sql('ALTER SYSTEM SET ssl = on');
  await admit(cluster, 'hostssl all all 127.0.0.1/32 trust');

  for (const settings of [
    '',
    'sslmode=allow',
    `sslmode=verify-ca sslrootcert=${cert}`,
    `sslmode=verify-full sslrootcert=${cert} host=db.test hostaddr=127.0.0.1`,
  ]) {
    expect(await over(settings)).toMatchObject({ ssl: true });
  }
  for (const settings of ['sslmode=disable', 'sslmode=verify-full', `sslmode=verify-full sslrootcert=${cert}`]) {
    await expect(over(settings)).rejects.toMatchObject({ code: 'POSTGRES_CONNECTION' });
  }
  await expect(over('sslrootcert=system')).rejects.toMatchObject({ code: 'POSTGRES_CONNECTION' });
  await expect(over('sslrootcert=system sslmode=require')).rejects.toMatchObject({ code: 'USAGE' });
});

test('a server that never answers is left on a timeout or an abort', async () => {
  const cluster = await startCluster({ initdbArgs });
  const host = await tempDir();
  const silent = createServer((socket) => socket.resume()).listen(join(host, `.s.PGSQL.${cluster.port}`));
  onTestFinished(() => void silent.close());
  await expect(logIn(cluster, `host=${host} connect_timeout=1`)).rejects.toMatchObject({
    code: 'POSTGRES_CONNECTION',
    message: expect.stringContaining('timeout'),
  });
  await expect(logIn(cluster, `host=${host} connect_timeout=0`, AbortSignal.timeout(100))).rejects.toMatchObject({
    code: 'ABORTED',
  });
});
