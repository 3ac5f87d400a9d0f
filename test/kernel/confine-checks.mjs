import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { MIB, run, writeColdFile } from './guest.mjs';

const SOURCE = '/data/confined source';
const SECRET = 'hunter2-secret';
const CAPS = ['--max-read-rate=8MB/s', '--max-read-iops=100', '--max-memory=256MiB', '--timeout=1h'];
const NOBODY = { uid: 65534, gid: 65534 };

export const confineChecks = {
  async '--confine sets io.max and memory.high on the md device, and shows systemd no secret'() {
    const job = await startPush('capped', [...CAPS, `--dbname=password=${SECRET}`]);
    const { unit, read } = await scopeOf(job.pid);
    job.kill('SIGSTOP');
    const [ioMax, memoryHigh, cpuWeight] = ['io.max', 'memory.high', 'cpu.weight'].map(read);
    const shown = run('systemctl', 'show', unit) + run('systemctl', 'cat', unit);
    job.kill('SIGCONT');
    const { status, stdout, stderr } = await job.outcome;

    assert.equal(status, 0, stderr);
    assert.match(ioMax, new RegExp(`^${readText('/sys/block/md0/dev')} rbps=8000000 wbps=max riops=\\d+ wiops=max$`));
    assert.deepEqual([memoryHigh, cpuWeight], [String(256 * MIB), '10']);
    assert.match(shown, /^Description=direct-backup push$/m);
    assert(!shown.includes(SECRET));
    const { confinement } = JSON.parse(stdout);
    assert.deepEqual(valuesOf(confinement), {
      MemoryHigh: 256 * MIB,
      IOReadBandwidthMax: 8_000_000,
      IOReadIOPSMax: Number(/riops=(\d+)/.exec(ioMax)[1]),
      CPUWeight: 10,
      IOWeight: null,
      IOSchedulingClass: null,
      Nice: 19,
      RuntimeMaxSec: 3660,
    });
    assert.equal(confinement.memoryPeak.from, 'memory.peak');
    assert(confinement.memoryPeak.bytes > 8 * MIB && confinement.memoryPeak.bytes < 256 * MIB);
    return `io.max ${ioMax}; memory.peak ${Math.round(confinement.memoryPeak.bytes / MIB)} MiB`;
  },

  async '--confine stops once, with the exit code of the signal, when the service whose script started it stops'() {
    await writeSource();
    const script =
      '"$@" >/run/stopped.json 2>/run/stopped.log & echo $! >/run/stopped.pid; wait $!; echo $? >/run/stopped';
    // The subshell is not the service's main process, and outlives the stop to note the exit code.
    writeFileSync('/run/stopped.sh', `(trap '' TERM; ${script}) & wait`);
    const push = [process.execPath, ...pushArguments('stopped', ['--max-read-rate=200kB/s'])];
    const service = ['--unit=nightly', '--same-dir', '--no-block', '-pType=oneshot', '-pSendSIGKILL=no'];
    run('systemd-run', ...service, '-pTimeoutStopSec=100ms', 'sh', '/run/stopped.sh', ...push);
    await scopeOf(await awaitText('/run/stopped.pid'));
    run('systemctl', 'stop', 'nightly');
    assert.equal(await awaitText('/run/stopped'), '143');
    assert.equal(JSON.parse(readText('/run/stopped.json')).error.code, 'ABORTED');
    assert.equal(readText('/run/stopped.log').match(/SIGTERM: cleaning up/g).length, 1);
  },

  async '--confine refuses a user who has no manager'() {
    const { status, stdout, stderr } = await (await startPush('refused', CAPS, NOBODY)).outcome;
    assert.deepEqual([status, JSON.parse(stdout).error.code], [1, 'CONFINEMENT_FAILED']);
    assert.match(stderr, /enable-linger/);
  },

  async "--confine works in a user's service once io is delegated, with IOWeight and the idle class under BFQ"() {
    await writeSource();
    startUserManager();
    run('modprobe', 'bfq');
    setSchedulers('bfq');
    try {
      const service = ['--wait', '--pipe', '--same-dir', `--uid=${NOBODY.uid}`, '-pType=oneshot', '-EHOME=/data/home'];
      const push = pushArguments('delegated', ['--max-read-rate=8MB/s']);
      const { confinement } = JSON.parse(run('systemd-run', ...service, process.execPath, ...push));
      const { IOReadBandwidthMax, IOWeight, IOSchedulingClass, MemoryHigh } = valuesOf(confinement);
      assert.deepEqual(
        [confinement.manager, IOReadBandwidthMax, IOWeight, IOSchedulingClass],
        ['user', 8e6, 10, 'idle'],
      );
      return `the default MemoryHigh is ${MemoryHigh / MIB} MiB`;
    } finally {
      setSchedulers('none');
    }
  },
};

async function writeSource() {
  if (existsSync(SOURCE)) return;
  mkdirSync(SOURCE);
  await writeColdFile(`${SOURCE}/file`, 8 * MIB);
  run('chmod', '-R', 'a+rX', SOURCE);
}

function pushArguments(repository, options) {
  const common = ['--config=/dev/null', '--json', '--confine'];
  return ['dist/bundle/main.js', 'push', SOURCE, `--repo=/data/repository-${repository}`, ...common, ...options];
}

async function startPush(repository, options, user) {
  await writeSource();
  const home = user ? { HOME: '/data/home' } : {};
  const env = { ...process.env, ...home, AWS_SECRET_ACCESS_KEY: SECRET, AWS_EC2_METADATA_DISABLED: 'true' };
  const child = spawn(process.execPath, pushArguments(repository, options), { ...user, env });
  const outcome = Promise.all([once(child, 'exit'), text(child.stdout), text(child.stderr)]);
  return Object.assign(child, { outcome: outcome.then(([[status], stdout, stderr]) => ({ status, stdout, stderr })) });
}

/** Waits until the process is in its scope. */
async function scopeOf(pid) {
  for (; ; await sleep(50)) {
    const [, path, unit] = /^0::(.*\/(direct-backup-.*\.scope))$/.exec(readText(`/proc/${pid}/cgroup`)) ?? [];
    if (unit) return { unit, read: (file) => readText(`/sys/fs/cgroup${path}/${file}`) };
  }
}

/** What `loginctl enable-linger` would start. The guest has no logind. */
function startUserManager() {
  const runtime = `/run/user/${NOBODY.uid}`;
  run('install', '-d', '-m', '700', '-o', String(NOBODY.uid), runtime);
  mkdirSync('/run/systemd/system', { recursive: true });
  writeFileSync(
    '/run/systemd/system/user@.service',
    `[Unit]\nDefaultDependencies=no\n[Service]\nUser=%i\nType=notify\nSlice=user-%i.slice\nKillMode=mixed\n` +
      `Environment=XDG_RUNTIME_DIR=${runtime}\nExecStart=/lib/systemd/systemd --user\n` +
      'Delegate=cpu io memory\n',
  );
  run('systemctl', 'daemon-reload');
  run('systemctl', 'start', `user@${NOBODY.uid}`);
}

function setSchedulers(scheduler) {
  for (const drive of process.env.VM_DRIVES.split(' ')) {
    writeFileSync(`${drive.replace('/dev/', '/sys/block/')}/queue/scheduler`, scheduler);
  }
}

function valuesOf({ limits }) {
  return Object.fromEntries(limits.map(({ name, value }) => [name, value]));
}

async function awaitText(path) {
  while (!existsSync(path) || readText(path) === '') await sleep(50);
  return readText(path);
}

function readText(path) {
  return readFileSync(path, 'utf8').trim();
}
