import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, renameSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { readKernelFile } from '../../dist/linux/kernel-file.js';
import { run, until } from './guest.mjs';

const DIR = '/data/shop';
const REPO = '/data/backups/shop';
const PORT = '5440';
const BIN = process.env.POSTGRES_BIN;
/** It has to come through systemd's quoting. A passphrase would do too, but stretching one takes seconds here. */
const PASSWORD = `it's "a" $HOME \`x\` \\n 100% #`;

export const installChecks = {
  async 'setup --install takes a Debian cluster from nothing to a restore, and a failing job reaches the hook'() {
    const version = createCluster();
    const server = `postgresql@${version}-shop`;
    const unit = (name) => `direct-backup-${version}-shop-${name}`;
    const install = ['setup', DIR, '--repo', REPO, '--keep-last', '3', '--pace', 'off', '--install', '--yes'];
    const backpressure = ['--backpressure', '--baseline', '100MB/s'];
    run('systemctl', 'start', server);
    // They are two thirds of what is backed up, verified and restored.
    sql('UPDATE pg_database SET datistemplate = false', 'DROP DATABASE template0', 'DROP DATABASE template1');
    sql(`CREATE ROLE backup SUPERUSER LOGIN PASSWORD $$${PASSWORD}$$; CREATE TABLE t AS SELECT 'before' AS word`);

    const first = cli([...install, ...backpressure, '--restart'], { PGUSER: 'backup', PGPASSWORD: PASSWORD });
    assert.deepEqual(first.pending, []);
    assert.match(first.facts.join(' '), /^WAL archiving works. The last backup is /);
    assert.equal(statSync(REPO).uid, statSync(DIR).uid);
    assert.equal(show(server, 'Delegate'), 'yes');
    for (const job of ['push', 'prune', 'verify', 'drill', 'status']) {
      assert.equal(show(unit(`${job}.timer`), 'SubState'), 'waiting', job);
    }

    // With no secret in its shell, and without --backpressure.
    const postmaster = show(server, 'MainPID');
    sql("INSERT INTO t VALUES ('after')");
    const repeat = cli([...install, ...backpressure.slice(1), '--restart']);
    assert.deepEqual([repeat.changed, repeat.facts], [false, first.facts]);
    assert.equal(show(server, 'MainPID'), postmaster);
    assert.deepEqual(
      ['ActiveState', 'NRestarts'].map((property) => show(unit('backpressure'), property)),
      ['active', '0'],
    );
    // The login reaches the service through systemd's environment file.
    await until(() => run('journalctl', '--unit', unit('wal-stream'), '--output=cat').includes('streaming timeline'));
    assert.equal(show(unit('wal-stream'), 'NRestarts'), '0');
    run('systemctl', 'stop', unit('backpressure'));

    writeFileSync('/etc/direct-backup/on-failure', '#!/bin/sh\necho "$1" >>/run/failed\n', { mode: 0o755 });
    // A drill would take two minutes here. Its unit differs only in the command, which test/operations/setup runs.
    for (const job of ['prune', 'verify', 'status']) startJob(unit(job));
    assert(!existsSync('/run/failed'));

    cli(['restore', '/data/shop-copy', '--repo', REPO]);
    assert.equal(readStopped('/data/shop-copy', "SELECT string_agg(word, ' ') FROM t"), 'before after');

    run('systemctl', 'stop', unit('wal-stream'));
    assert.equal(show(unit('wal-stream'), 'Result'), 'success');

    renameSync(REPO, `${REPO}-unmounted`);
    mkdirSync(`/etc/systemd/system/${unit('status.timer')}.d`);
    writeFileSync(`/etc/systemd/system/${unit('status.timer')}.d/now.conf`, '[Timer]\nOnActiveSec=1\nAccuracySec=1\n');
    run('systemctl', 'daemon-reload');
    run('systemctl', 'restart', unit('status.timer'));
    await until(() => readKernelFile('/run/failed').includes(unit('status.service')));
  },
};

/** pg_createcluster takes over the host's fresh data directory, since initdb is slow here. */
function createCluster() {
  for (const path of [DIR, '/data/backups']) mkdirSync(path, { mode: path === DIR ? 0o700 : 0o755 });
  run('tar', '-xf', process.env.CLUSTER_TAR, '-C', DIR);
  writeFileSync(`${DIR}/pg_hba.conf`, 'local all,replication backup password\nlocal all all peer\n');
  run('chown', '-R', 'postgres:', DIR);
  const version = readFileSync(`${DIR}/PG_VERSION`, 'utf8').trim();
  if (!existsSync(`/usr/lib/postgresql/${version}`)) symlinkSync(resolve(BIN, '..'), `/usr/lib/postgresql/${version}`);
  const settings = ['fsync=off', 'shared_buffers=8MB', 'ssl=off'].flatMap((setting) => ['--pgoption', setting]);
  run('pg_createcluster', '--datadir', DIR, '--port', PORT, ...settings, version, 'shop');
  return version;
}

function cli(args, secrets = {}) {
  const env = { ...process.env, ...secrets };
  const { status, stdout, stderr } = spawnSync('bin/direct-backup', [...args, '--json'], { env, encoding: 'utf8' });
  assert.equal(status, 0, stderr);
  assert(!`${stdout}${stderr}`.includes('100% #'), 'the password was printed');
  return JSON.parse(stdout);
}

function startJob(unit) {
  const { status } = spawnSync('systemctl', ['start', unit]);
  if (status !== 0) assert.fail(run('journalctl', '--unit', unit, '--output=cat'));
}

function show(unit, property) {
  return run('systemctl', 'show', '--value', `--property=${property}`, unit).trim();
}

function sql(...commands) {
  const psql = [`${BIN}/psql`, '-X', '--host=/run/postgresql', `--port=${PORT}`, '--set=ON_ERROR_STOP=1'];
  run('runuser', '-u', 'postgres', '--', ...psql, ...commands.map((command) => `--command=${command}`));
}

function readStopped(dir, query) {
  const backend = ['-u', 'postgres', '--', `${BIN}/postgres`, '--single', '-D', dir, 'postgres'];
  const { stdout, stderr } = spawnSync('runuser', backend, { input: `${query}\n`, encoding: 'utf8', cwd: '/' });
  return / = "(.*)"/.exec(stdout)?.[1] ?? stderr;
}
