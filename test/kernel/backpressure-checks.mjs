import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { readKernelFile } from '../../dist/linux/kernel-file.js';
import { Service } from '../../dist/operations/backpressure/cgroups/service.js';
import { PATIENCE_MS, run, until } from './guest.mjs';

const DIR = '/data/cluster';
const STATUS = `${DIR}/pg_wal/archive_status`;
const UNIT = '/system.slice/cluster.service';
const CGROUP = `/sys/fs/cgroup${UNIT}`;
const [THROTTLED, IMMUNE] = ['direct-backup-throttled', 'direct-backup-immune'];
const NOBODY = { uid: 65534, gid: 65534 };
const POLICY = ['--baseline=100MB/s', '--tiers=10:80%,20:50%,30:20%', '--interval=1s'];
const BIN = process.env.POSTGRES_BIN;

export const backpressureChecks = {
  async "backpressure, as the unit's user, sorts the processes, follows the tiers through a restart, and lifts on SIGTERM"() {
    await requireDelegatedServer();
    const early = await connect();
    setBacklog(35);
    const daemon = backpressure(POLICY, NOBODY);
    try {
      await untilCapped(20e6);
      const late = await connect();
      const groups = groupsByTitle();
      const groupOf = (title) => [...groups].filter(([shown]) => title.test(shown)).map(([, group]) => group);
      for (const title of [/: checkpointer/, /: background writer/, /: walwriter/, /: archiver/, /^sleep/]) {
        assert.deepEqual(groupOf(title), [IMMUNE], String(title));
      }
      for (const title of [/postgres -D/, /: autovacuum launcher/]) assert.deepEqual(groupOf(title), [THROTTLED]);
      assert.deepEqual([early.bornIn, cgroupOf(early.pid)], [UNIT, `${UNIT}/${THROTTLED}`]);
      assert.equal(late.bornIn, `${UNIT}/${THROTTLED}`);

      run('systemctl', 'daemon-reload');
      assert.equal(readKernelFile(`${CGROUP}/${THROTTLED}/io.max`), ioMax(20e6));
      const before = postmaster();
      run('systemctl', 'restart', 'cluster');
      await until(() => postmaster() !== before && cgroupOf(postmaster()) === `${UNIT}/${THROTTLED}`);
      for (const [segments, bytesPerSecond] of [
        [35, 20e6],
        [25, 50e6],
        [15, 80e6],
      ]) {
        setBacklog(segments);
        await untilCapped(bytesPerSecond);
      }
      setBacklog(0);
      await until(() => subgroups().length === 0);
      assertReleased();
      setBacklog(15);
      await untilCapped(80e6);
    } finally {
      daemon.kill('SIGTERM');
    }
    const { status, stderr } = await daemon.outcome;
    assert.equal(status, 143, stderr);
    assertReleased();
  },

  async "backpressure --once leaves its cap, and the unit's user can --release what root has set"() {
    await requireDelegatedServer();
    setBacklog(25);
    const capping = await backpressure([...POLICY, '--once']).outcome;
    assert.equal(capping.status, 0, capping.stderr);
    assert.equal(readKernelFile(`${CGROUP}/${THROTTLED}/io.max`), ioMax(50e6));
    const { stdout, stderr } = await backpressure(['--release'], NOBODY).outcome;
    assert.equal(JSON.parse(stdout).released, true, stderr);
    assertReleased();
  },

  async "backpressure splits and releases amid forks, and inside a subgroup, leaving others' subgroups as they were"() {
    await requireDelegatedServer();
    for (const name of ['main', 'other']) mkdirSync(`${CGROUP}/${name}`);
    for (const pid of processesIn(CGROUP)) writeFileSync(`${CGROUP}/main/cgroup.procs`, pid);
    const neighbour = startIn(`${CGROUP}/other`, 'exec sleep 600');
    const forker = startIn(`${CGROUP}/main`, 'while :; do (:); done', NOBODY);
    try {
      const service = await Service.open(DIR, { exemptUsers: [] });
      for (const [cpus, shown] of [
        [0.25, '25000 100000'],
        [0.001, '1000 100000'],
      ]) {
        service.limit({ writeBytesPerSecond: 1e6, cpus });
        assert.equal(readKernelFile(`${CGROUP}/main/${THROTTLED}/cpu.max`), shown);
        assert.equal(readKernelFile(`${CGROUP}/main/${THROTTLED}/io.max`), ioMax(1e6));
        assert(service.sweep());
        assert.deepEqual([forker.pid, neighbour.pid].map(cgroupOf), [`${UNIT}/main/${IMMUNE}`, `${UNIT}/other`]);
        assert(service.usage().cpuSeconds > 0 && service.usage().writeBytes !== null);
        service.limit({ writeBytesPerSecond: null, cpus: null });
        assert(!service.sweep());
        assert.deepEqual([subgroups(), subgroups(`${CGROUP}/main`)], [['main', 'other'], []]);
        assert.equal(readKernelFile(`${CGROUP}/cgroup.subtree_control`), '');
      }
    } finally {
      for (const child of [neighbour, forker]) child.kill('SIGKILL');
    }
  },

  async 'backpressure refuses a user without permission, a shared cgroup, and a unit without Delegate=yes'() {
    // Like Debian's unit, these run as root and start the server as another user.
    const dropRoot = ['setpriv', `--reuid=${NOBODY.uid}`, `--regid=${NOBODY.gid}`, '--clear-groups'];
    const assertRefused = async (why, user) => {
      const { status, stdout, stderr } = await backpressure([...POLICY, '--once'], user).outcome;
      assert.deepEqual([status, JSON.parse(stdout).error?.code], [1, 'BACKPRESSURE_UNAVAILABLE'], stderr);
      assert.match(stderr, why);
      assertReleased();
    };
    await startServer('-pDelegate=yes', ...dropRoot);
    await assertRefused(/may not change the cgroup.*run it as root/s, NOBODY);
    const stranger = startIn(CGROUP, 'exec sleep 600');
    await assertRefused(/shares the cgroup .* with sleep/).finally(() => stranger.kill('SIGKILL'));
    await startServer(...dropRoot);
    await assertRefused(/not have Delegate=yes.*systemctl edit cluster.service/s);
    run('systemctl', 'stop', 'cluster');
  },
};

async function requireDelegatedServer() {
  if (!existsSync(CGROUP)) await startServer('-pDelegate=yes', `--uid=${NOBODY.uid}`);
}

/** Starts the cluster, or starts it anew, with an archiver that is stuck on its first segment. */
async function startServer(...options) {
  if (existsSync(DIR)) run('systemctl', 'stop', 'cluster');
  else unpackCluster();
  rmSync(`${DIR}/postmaster.pid`, { force: true });
  // Any gentler stop would wait for the archiver.
  const unit = ['--unit=cluster', '--collect', '-pKillSignal=SIGQUIT', '-pLimitCORE=0'];
  run('systemd-run', ...unit, ...options, `${BIN}/postgres`, '-D', DIR);
  await until(() => /^ready/m.test(readKernelFile(`${DIR}/postmaster.pid`)));
  if (readdirSync(STATUS).length === 0) run(`${BIN}/psql`, ...psqlArguments('SELECT pg_switch_wal()'));
  await until(() => [...groupsByTitle().keys()].some((title) => title.startsWith('sleep')));
}

function unpackCluster() {
  for (const path of [DIR, '/data/state']) mkdirSync(path);
  run('tar', '-xf', process.env.CLUSTER_TAR, '-C', DIR);
  writeFileSync(
    `${DIR}/postgresql.auto.conf`,
    `cluster_name = '15/main'\nfsync = off\nshared_buffers = 8MB\nlisten_addresses = ''\nport = 5432\n` +
      `unix_socket_directories = '/run/postgresql'\narchive_mode = on\narchive_command = 'sleep 600'\n`,
  );
  run('chown', '-R', `${NOBODY.uid}:${NOBODY.gid}`, DIR, '/data/state');
}

function psqlArguments(...commands) {
  return ['-XAt', '--host=/run/postgresql', '--username=postgres', ...commands.map((sql) => `--command=${sql}`)];
}

/** A session that lasts until the server stops, with the cgroup that its backend first found itself in. */
async function connect() {
  const sql = "SELECT pg_backend_pid(), pg_read_file('/proc/self/cgroup')";
  const psql = spawn(`${BIN}/psql`, psqlArguments(sql, 'SELECT pg_sleep(600)'), {
    stdio: ['ignore', 'pipe', 'ignore'],
  });
  const [line] = await once(psql.stdout, 'data', { signal: AbortSignal.timeout(PATIENCE_MS) });
  const [, pid, bornIn] = /^(\d+)\|0::(.*)/.exec(String(line));
  psql.stdout.unref();
  psql.unref();
  return { pid, bornIn };
}

/** They are dated long ago and queue behind the real segment, so they count as a backlog but not as a rate. */
function setBacklog(segments) {
  for (let i = 0; i < 40; i++) {
    const path = `${STATUS}/0000000100000001${i.toString(16).toUpperCase().padStart(8, '0')}.ready`;
    if (i >= segments) rmSync(path, { force: true });
    else if (!existsSync(path)) {
      writeFileSync(path, '');
      utimesSync(path, 1, 1);
    }
  }
}

function backpressure(options, user) {
  const home = user ? '/data/state' : '/run/state';
  const args = ['dist/bundle/main.js', 'backpressure', DIR, '--json', ...options];
  const child = spawn(process.execPath, args, { ...user, env: { ...process.env, HOME: home, XDG_STATE_HOME: home } });
  const outcome = Promise.all([once(child, 'exit'), text(child.stdout), text(child.stderr)]);
  return Object.assign(child, { outcome: outcome.then(([[status], stdout, stderr]) => ({ status, stdout, stderr })) });
}

function startIn(directory, script, user) {
  const child = spawn('sh', ['-c', script], { ...user, stdio: 'ignore' });
  writeFileSync(`${directory}/cgroup.procs`, String(child.pid));
  return child;
}

function assertReleased() {
  assert.deepEqual(subgroups(), []);
  assert.equal(readKernelFile(`${CGROUP}/cgroup.subtree_control`), '');
  assert.equal(cgroupOf(postmaster()), UNIT);
}

function groupsByTitle() {
  const titleOf = (pid) => readKernelFile(`/proc/${pid}/cmdline`).replaceAll('\0', ' ');
  return new Map(
    ['', ...subgroups()].flatMap((group) => processesIn(`${CGROUP}/${group}`).map((pid) => [titleOf(pid), group])),
  );
}

function untilCapped(bytesPerSecond) {
  return until(() => readKernelFile(`${CGROUP}/${THROTTLED}/io.max`) === ioMax(bytesPerSecond));
}

function ioMax(bytesPerSecond) {
  return `${readKernelFile('/sys/block/md0/dev')} rbps=max wbps=${bytesPerSecond} riops=max wiops=max`;
}

function subgroups(directory = CGROUP) {
  return readdirSync(directory, { withFileTypes: true })
    .flatMap((entry) => (entry.isDirectory() ? entry.name : []))
    .sort();
}

function processesIn(directory) {
  return readKernelFile(`${directory}/cgroup.procs`).split('\n').filter(Boolean);
}

function cgroupOf(pid) {
  return readKernelFile(`/proc/${pid}/cgroup`).slice('0::'.length);
}

function postmaster() {
  return Number.parseInt(readKernelFile(`${DIR}/postmaster.pid`), 10);
}
