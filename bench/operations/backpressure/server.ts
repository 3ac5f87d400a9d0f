import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statfsSync, statSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { DAEMON_FLAGS, type Job, LOADS, type Sample, SERVER_SETTINGS, WAL_DISK_MIB } from './scenario.js';

/** In memory, so that the measuring adds no writes to the disks. */
export const RUN_DIR = '/run/backpressure';

const DATA_DIR = '/data/cluster';
const STORE_DIR = '/data/store';
const WAL_MOUNT = '/run/wal-disk';
const WAL_DIR = `${WAL_MOUNT}/pg_wal`;
const SERVER_UNIT = 'lab-postgresql';
const DAEMON_UNIT = 'lab-backpressure';
const CGROUP = `/sys/fs/cgroup/system.slice/${SERVER_UNIT}.service`;
const START_SECONDS_MAX = 90;
const POLL_MS = 250;

// The slow store is on the array and is synced, so a cap that reached the archiver would show. The healthy one is in
// memory, since the emulated array cannot keep up with the clients. BusyBox is static, and so quick to start.
const ARCHIVE_SCRIPT = `read -r delay <${RUN_DIR}/delay
[ "$delay" != 0 ] || exec busybox dd if="$path" of="${RUN_DIR}/store/$name" bs=1M status=none
busybox sleep "$delay"
exec busybox dd if="$path" of="${STORE_DIR}/$name" bs=1M conv=fsync status=none
`;

const DISK_WAITS_SCRIPT = `dmesg | tail -n 20; grep . /sys/block/*/inflight
for status in $(grep -l '^State:.D' /proc/[0-9]*/status); do cat "\${status%status}comm" "\${status%status}stack"; done
true`;

/** A copy of the job's cluster as a systemd service, with pg_wal on a small disk. Only for the lab guest. */
export class GuestServer {
  constructor(private readonly job: Job) {}

  async start(): Promise<void> {
    this.#makeDisks();
    writeFileSync(`${RUN_DIR}/archive`, ARCHIVE_SCRIPT);
    this.delayStore(0);
    const settings = Object.entries({
      ...SERVER_SETTINGS,
      listen_addresses: '',
      unix_socket_directories: RUN_DIR,
      synchronous_commit: LOADS[this.job.load].commit,
      archive_mode: 'on',
      archive_command: `path=%p name=%f; . ${RUN_DIR}/archive`,
      restart_after_crash: 'off',
      log_line_prefix: '%n ',
    }).map(([name, value]) => `--${name}=${value}`);
    const command = [`${this.job.programDir}/postgres`, '-D', DATA_DIR, ...settings];
    this.#startUnit(SERVER_UNIT, ['--property=Delegate=yes', ...command]);
    await this.#waitFor(SERVER_UNIT, () => this.log().includes('ready to accept connections'));
  }

  async protect(): Promise<void> {
    const command = [process.execPath, this.job.cliPath, 'backpressure', DATA_DIR, ...DAEMON_FLAGS];
    this.#startUnit(DAEMON_UNIT, [`--setenv=XDG_STATE_HOME=${RUN_DIR}`, ...command, '--trace', `${RUN_DIR}/trace`]);
    await this.#waitFor(DAEMON_UNIT, () => this.trace().length > 0);
  }

  delayStore(secondsPerSegment: number): void {
    writeFileSync(`${RUN_DIR}/delay.new`, `${secondsPerSegment}\n`);
    renameSync(`${RUN_DIR}/delay.new`, `${RUN_DIR}/delay`);
  }

  sample(): Omit<Sample, 'seconds'> {
    const { bavail, bsize } = statfsSync(WAL_MOUNT);
    const write = /wbps=(\d+)/.exec(textOf(`${CGROUP}/direct-backup-throttled/io.max`));
    const cpu = /^(\d+) (\d+)/.exec(textOf(`${CGROUP}/direct-backup-throttled/cpu.max`));
    return {
      backlog: readdirSync(`${WAL_DIR}/archive_status`).filter((name) => name.endsWith('.ready')).length,
      freeBytes: bavail * bsize,
      subgroups: Number(/nr_descendants (\d+)/.exec(textOf(`${CGROUP}/cgroup.stat`))?.[1] ?? 0),
      writeBytesPerSecond: write && Number(write[1]),
      cpus: cpu && Number(cpu[1]) / Number(cpu[2]),
    };
  }

  /** Segments that wait to be reused: they come after the one in use, and were last written before it. */
  recycledSegments(): number {
    const names = readdirSync(WAL_DIR).filter((name) => /^[0-9A-F]{24}$/.test(name));
    const times = names.sort().map((name) => statSync(`${WAL_DIR}/${name}`, { throwIfNoEntry: false })?.mtimeMs ?? 0);
    return times.length - 1 - times.indexOf(Math.max(...times));
  }

  /** By the slow store. */
  archivedAtMs(): number[] {
    return readdirSync(STORE_DIR).map((name) => statSync(`${STORE_DIR}/${name}`).mtimeMs);
  }

  log(): string {
    return textOf(`${RUN_DIR}/${SERVER_UNIT}.log`);
  }

  daemonLog(): string {
    return textOf(`${RUN_DIR}/${DAEMON_UNIT}.log`);
  }

  /** What the kernel says, and who waits for the disk where: a stuck drive and a cap look alike from outside. */
  diskWaits(): string {
    return execFileSync('sh', ['-c', DISK_WAITS_SCRIPT], { encoding: 'utf8' });
  }

  trace(): unknown[] {
    const lines = textOf(`${RUN_DIR}/trace`).split('\n').slice(0, -1);
    return lines.map((line) => ({ ...JSON.parse(line), processes: undefined }));
  }

  /** For a server that has panicked, or that is to be treated so. */
  remove(): void {
    run('sh', '-c', `systemctl kill --signal=KILL ${SERVER_UNIT}; systemctl stop ${SERVER_UNIT}; umount ${WAL_MOUNT}`);
    for (const dir of [DATA_DIR, STORE_DIR, RUN_DIR]) rmSync(dir, { recursive: true });
  }

  #makeDisks(): void {
    const drive = process.env.VM_SPARES;
    if (!drive) throw new Error('This formats a drive, and runs only in the lab guest: use npm run bench');
    for (const dir of [`${RUN_DIR}/store`, STORE_DIR, WAL_MOUNT]) mkdirSync(dir, { recursive: true });
    run('mkfs.ext4', '-qF', '-b4096', '-m0', '-N512', '-Enodiscard', drive, `${WAL_DISK_MIB}M`);
    run('mount', drive, WAL_MOUNT);
    run('cp', '--archive', this.job.clusterDir, DATA_DIR);
    run('mv', `${DATA_DIR}/pg_wal`, WAL_DIR);
    run('ln', '--symbolic', WAL_DIR, `${DATA_DIR}/pg_wal`);
    run('chown', '--recursive', this.job.owner, RUN_DIR, STORE_DIR);
    run('sync');
  }

  #startUnit(unit: string, args: string[]): void {
    const log = `--property=StandardError=append:${RUN_DIR}/${unit}.log`;
    run('systemd-run', '--collect', `--unit=${unit}`, `--uid=${this.job.owner}`, log, ...args);
  }

  async #waitFor(unit: string, isReady: () => boolean): Promise<void> {
    for (const deadline = Date.now() + START_SECONDS_MAX * 1000; !isReady(); await sleep(POLL_MS)) {
      if (Date.now() > deadline) throw new Error(`${unit} did not start:\n${textOf(`${RUN_DIR}/${unit}.log`)}`);
    }
  }
}

function run(program: string, ...args: string[]): void {
  execFileSync(program, args, { stdio: 'pipe' });
}

/** Empty for a file that is not there, or whose cgroup went while it was being read. */
function textOf(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    if (['ENOENT', 'ENODEV'].includes(String((error as NodeJS.ErrnoException).code))) return '';
    throw error;
  }
}
