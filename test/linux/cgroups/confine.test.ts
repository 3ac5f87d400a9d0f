import { existsSync } from 'node:fs';
import { mkdir, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { planConfinement } from '../../../src/cli/confine/run.js';
import { confine } from '../../../src/linux/cgroups/confine.js';
import { newPath, sampleDirectory } from '../../cli/scenario.js';
import { MIB, writeTree } from '../../io/files.js';
import { runCli } from '../../support/cli.js';
import { tempDir } from '../../support/temp.js';
import { useKernelRoots } from '../kernel-roots.js';
import { fakeArray, fakePrograms, fakeSystemd } from './fake-systemd.js';

const disk = (name, number, scheduler = 'none', members = []) => ({ name, number, scheduler, members });
const SDA = disk('sda', '8:0', 'mq-deadline');
const MD0 = disk('md0', '9:0', 'none', [SDA, disk('sdb', '8:16', 'bfq')]);
const APPLIED = {
  'cgroup.controllers': 'cpu io memory',
  'memory.high': 256 * MIB,
  'memory.peak': 5000,
  'cpu.weight': 10,
  'io.weight': 'default 10',
  'io.bfq.weight': 'default 10',
  'io.max': '9:0 rbps=1000 wbps=max riops=50 wiops=max',
};

afterEach(() => vi.unstubAllEnvs());

async function confineIn(systemd, devices = [MD0]) {
  vi.stubEnv('PATH', systemd.path);
  useKernelRoots({ proc: systemd.procfs });
  const { limits, finish } = await confine({
    description: 'direct-backup push',
    places: devices.map((device) => ({ path: '/pg', device })),
    memoryHighBytes: 256 * MIB,
    readBytesPerSecond: 1000,
    readIops: 50,
    cpuWeight: 10,
    ioWeight: 10,
    nice: -20,
    runtimeMaxSeconds: 120,
    stopSeconds: 90,
  });
  const entries = limits.map(({ name, device, value, note }) => [device ? `${name} ${device}` : name, value ?? note]);
  return { ...Object.fromEntries(entries), peak: finish() };
}

test('limits are asked of systemd, and reported as the cgroup has them', async () => {
  const systemd = await fakeSystemd(APPLIED);
  expect(await confineIn(systemd)).toEqual({
    MemoryHigh: 256 * MIB,
    'IOReadBandwidthMax md0': 1000,
    'IOReadIOPSMax md0': 50,
    CPUWeight: 10,
    IOWeight: 'it needs BFQ or io.cost on sda (mq-deadline)',
    IOSchedulingClass: 'the idle class needs BFQ on every drive',
    Nice: expect.any(Number),
    RuntimeMaxSec: 120,
    peak: { bytes: 5000, from: 'memory.peak' },
  });
  const call = await systemd.call();
  expect(call).toContain('--allow-interactive-authorization=no');
  expect(call).toContain(`PIDs au 1 ${process.pid} `);
  expect(call).toContain('IOReadBandwidthMax a(st) 1 /dev/block/9:0 1000');
  expect(call).not.toContain('PartOf');
});

test('a service that stops its children stops the scope too', async () => {
  const systemd = await fakeSystemd(APPLIED, { killMode: 'control-group' });
  await confineIn(systemd);
  expect(await systemd.call()).toContain('PartOf as 1 nightly.service');
});

test('a cap that systemd dropped, or that has no device, is not in force', async () => {
  expect(await confineIn(await fakeSystemd(APPLIED), [MD0, disk('sdc', '8:32'), null])).toMatchObject({
    'IOReadBandwidthMax md0': 1000,
    'IOReadBandwidthMax sdc': 'io.max does not show it',
    IOReadBandwidthMax: '/pg is on no block device',
  });
});

test('the cap of a volume may be on the array below it', async () => {
  const limits = await confineIn(await fakeSystemd(APPLIED), [disk('dm-0', '253:0', 'none', [MD0])]);
  expect(limits['IOReadBandwidthMax md0']).toBe(1000);
});

test('IOWeight holds with io.cost or BFQ on each drive, and the idle class with BFQ alone', async () => {
  const withCost = await fakeSystemd(APPLIED, { rootFiles: { 'io.cost.qos': '8:0 enable=1 ctrl=auto rpct=0.00' } });
  expect(await confineIn(withCost)).toMatchObject({ IOWeight: 10, IOSchedulingClass: expect.stringContaining('BFQ') });
  const withBfq = await confineIn(await fakeSystemd(APPLIED), [disk('sdb', '8:16', 'bfq')]);
  expect(withBfq).toMatchObject({ IOWeight: 10, IOSchedulingClass: 'idle' });
});

test('a missing controller is named, and with none at all the job is refused', async () => {
  const limits = await confineIn(await fakeSystemd({ ...APPLIED, 'cgroup.controllers': 'cpu memory' }));
  expect(limits['IOReadIOPSMax md0']).toBe('the io controller is not delegated to the system manager');
  await expect(confineIn(await fakeSystemd({ 'cgroup.controllers': 'pids' }))).rejects.toMatchObject({
    code: 'CONFINEMENT_FAILED',
  });
});

test.each([
  ['cgroup v1', { cgroup: '4:memory:/a' }, /does not use cgroup v2/],
  ['no systemd', { programs: {} }, /busctl.* is not on the PATH/],
  ['no permission', { programs: { busctl: 'echo Access denied >&2; exit 1' } }, /system manager: Access denied/],
])('with %s it says why it cannot confine', async (_, { cgroup, programs }, message) => {
  const systemd = await fakeSystemd(APPLIED);
  if (cgroup) await writeTree(systemd.procfs, { 'self/cgroup': cgroup });
  const path = programs ? await fakePrograms(programs) : systemd.path;
  await expect(confineIn({ ...systemd, path })).rejects.toMatchObject({
    code: 'CONFINEMENT_FAILED',
    message: expect.stringMatching(message),
  });
});

test("a push's plan covers its tablespaces, allows for split reads, and outlasts the timeout", async () => {
  const [dir, space] = [await tempDir(), await newPath('table space')];
  await Promise.all([mkdir(space), mkdir(join(dir, 'pg_tblspc'))]);
  await symlink(space, join(dir, 'pg_tblspc/16400'));
  const settings = { maxReadIops: 100, readSize: MIB, maxMemory: 256 * MIB, timeout: 3600_000 };
  useKernelRoots({ sys: await fakeArray(dir) });
  const plan = await planConfinement({ commandName: 'push', args: [dir], settings });
  expect(plan.places.map(({ path }) => path)).toEqual([dir, space]);
  expect(plan).toMatchObject({ readIops: 500, memoryHighBytes: 256 * MIB, runtimeMaxSeconds: 3660 });
});

test('other commands cap directory repositories, and the default MemoryHigh has room for every reader', async () => {
  const dir = await tempDir();
  const settings = { repo: [dir, 's3://bucket/a?endpoint=http://127.0.0.1:1'] };
  const plan = (readers) => planConfinement({ commandName: 'verify', args: [], settings: { ...settings, readers } });
  expect((await plan(1)).places.map(({ path }) => path)).toEqual([dir]);
  expect((await plan(32)).memoryHighBytes).toBeGreaterThan(32 * 64 * MIB);
});

test("the default repository is capped too, and so is a copy's destination", async () => {
  const [home, to] = [await tempDir(), await tempDir()];
  vi.stubEnv('XDG_DATA_HOME', home);
  const { places } = await planConfinement({ commandName: 'copy', args: [], settings: { to } });
  expect(places.map(({ path }) => path)).toEqual([home, to]);
});

test('a command that cannot be confined does nothing, and prints one document', async () => {
  const repo = await newPath('repo');
  const PATH = `${await fakePrograms({ busctl: 'echo Access denied >&2; exit 1' })}:${process.env.PATH}`;
  const env = { PATH, DIRECT_BACKUP_CONFINE: 'true' };
  const { status, stdout } = await runCli(['push', await sampleDirectory(0), '--repo', repo, '--json'], { env });
  expect([status, JSON.parse(stdout).error.code, existsSync(repo)]).toEqual([1, 'CONFINEMENT_FAILED', false]);
});
