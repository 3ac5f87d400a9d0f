import { mkdirSync, rmSync, symlinkSync, utimesSync } from 'node:fs';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { readProcesses } from '../../../src/operations/backpressure/cgroups/process-table.js';
import { hostProblem } from '../../../src/operations/backpressure/cgroups/requirements.js';
import { StallWatch } from '../../../src/operations/backpressure/cgroups/service.js';
import { fakeHost, POSTMASTER, UNIT } from './fake-host.js';

const PATRONI = { words: ['/usr/bin/python3', '/usr/bin/patroni', 'patroni.yml'], name: 'patroni', parent: 1 };

async function problemOf(host, isDelegated = true) {
  const { problem } = await host.open(isDelegated);
  expect(problem?.code).toBe('BACKPRESSURE_UNAVAILABLE');
  return `${problem.message}; ${problem.hint}`;
}

function groupsOf(service) {
  return Object.fromEntries(service.processes().map(({ pid, role, group }) => [pid, `${role}: ${group}`]));
}

describe('the checks', () => {
  test.each([UNIT, `${UNIT}/main`, '/', '/postgres'])('a delegated cgroup at %s passes', async (path) => {
    const host = await fakeHost(path);
    expect(await host.open()).toMatchObject({ problem: null, cgroupDirectory: host.cgroup });
  });

  test('a cgroup that is already split is recognised', async () => {
    const host = await fakeHost();
    host.put(`${host.procfs}/${POSTMASTER}/cgroup`, `0::${UNIT}/direct-backup-throttled\n`);
    expect(await host.open()).toMatchObject({ problem: null, cgroupDirectory: host.cgroup });
  });

  test('the hybrid layout is refused, and its processes can still be listed', async () => {
    const host = await fakeHost();
    for (const pid of ['self', POSTMASTER]) host.put(`${host.procfs}/${pid}/cgroup`, `4:blkio:/\n0::${UNIT}\n`);
    expect(await problemOf(host)).toMatch(/not use cgroup v2.*systemd.unified_cgroup_hierarchy=1/);
    expect(Object.values(groupsOf(await host.open()))).toEqual(['postmaster: throttled', 'checkpointer: immune']);
  });

  test('a missing controller is named', async () => {
    const host = await fakeHost();
    expect(hostProblem()).toBeNull();
    host.put(`${host.mount}/cgroup.controllers`, 'cpu memory\n');
    expect(hostProblem()?.message).toMatch(/has no io controller/);
    host.put(`${host.mount}/cgroup.controllers`, 'cpu io\n');
    host.put(`${host.cgroup}/cgroup.controllers`, 'io memory\n');
    expect(await problemOf(host)).toMatch(/not have the cpu controller; give patroni.service Delegate=yes/);
  });

  test('without Delegate=yes it says what to edit, and sets no cap', async () => {
    const host = await fakeHost();
    expect(await problemOf(host, false)).toMatch(/not have Delegate=yes.*systemctl edit patroni.service.*restart/);
    const service = await host.open(false);
    expect(() => service?.limit({ writeBytesPerSecond: 1e6, cpus: null })).toThrow(/not have Delegate=yes/);
  });

  test("the root cgroup and a login session's are refused", async () => {
    const host = await fakeHost('/');
    rmSync(`${host.mount}/cgroup.type`);
    expect(await problemOf(host)).toMatch(/with the system/);
    expect(await problemOf(await fakeHost('/user.slice/session-3.scope'))).toMatch(/session-3.scope with a session/);
  });

  test.each([
    ['cron', 0],
    ['pgbouncer', 26],
  ])('a cgroup shared with %s is refused', async (name, uid) => {
    const host = await fakeHost();
    host.add(50, { words: [name], name, uid, parent: 1 });
    expect(await problemOf(host)).toContain(`with ${name} (pid 50)`);
  });

  test('a cgroup shared with another cluster is refused', async () => {
    const host = await fakeHost();
    host.put(`${host.dir}-2/postmaster.pid`, '50\n');
    host.add(50, { words: ['postgres'], parent: 1, cwd: `${host.dir}-2` });
    expect(await problemOf(host)).toContain('with postgres (pid 50)');
  });

  test("Patroni's callbacks and Debian's start script are no strangers, even as root", async () => {
    const host = await fakeHost();
    host.add(50, PATRONI);
    host.add(51, { words: ['sudo', 'ip'], name: 'sudo', parent: 50, uid: 0 });
    host.add(52, { words: ['/usr/bin/perl', '-wT', '/usr/bin/pg_ctlcluster'], name: 'perl', parent: 1, uid: 0 });
    expect((await host.open())?.problem).toBeNull();
  });

  test('a stale postmaster.pid is no server, whatever has its process id now', async () => {
    const host = await fakeHost();
    const service = await host.open();
    host.end(POSTMASTER);
    expect(await host.open()).toBeNull();
    host.add(POSTMASTER, { words: ['bash'], name: 'bash', cwd: host.dir, startTicks: 9 });
    expect([await host.open(), service?.isAlive()]).toEqual([null, false]);
    host.end(POSTMASTER);
    host.add(POSTMASTER, { words: ['postgres'], cwd: host.mount });
    expect(await host.open()).toBeNull();
  });
});

describe('sorting', () => {
  test('children follow their parents, workers their leaders, and orphans are immune', async () => {
    const host = await fakeHost();
    host.add(10, PATRONI);
    host.add(11, { words: ['postgres: archiver '] });
    host.add(12, { words: ['sh', '-c', 'x'], name: 'sh', parent: 11 });
    host.add(13, { words: ['x'], name: 'x', parent: 12 });
    host.add(14, { words: ['pgbackrest'], name: 'pgbackrest', parent: 1 });
    host.add(15, { words: ['pgbackrest'], name: 'pgbackrest', parent: POSTMASTER });
    host.add(16, { words: ['postgres: a b [local] COPY'] });
    host.add(17, { words: ['gzip'], name: 'gzip', parent: 16 });
    host.add(18, { words: ['postgres: parallel worker for PID 16 '] });
    host.add(19, { words: ['/usr/bin/postgres', '-D', host.dir] });
    host.add(20, { words: ['postgres: a b [local] idle'] });
    host.end(20);
    expect(groupsOf(await host.open())).toEqual({
      [POSTMASTER]: 'postmaster: throttled',
      [POSTMASTER + 1]: 'checkpointer: immune',
      10: 'patroni: immune',
      11: 'archiver: immune',
      12: 'child of the archiver: immune',
      13: 'child of the archiver: immune',
      14: 'other: immune',
      15: 'other: immune',
      16: 'client backend: throttled',
      17: 'child of the client backend: throttled',
      18: 'parallel worker: throttled',
      19: 'client backend: throttled',
    });
  });

  test('a process id that is used again is judged again', async () => {
    const host = await fakeHost();
    host.add(10, { words: ['postgres: a b [local] idle'] });
    const service = await host.open();
    expect(groupsOf(service)[10]).toBe('client backend: throttled');
    host.add(10, { words: ['postgres: archiver '], startTicks: 9 });
    expect(groupsOf(service)[10]).toBe('archiver: immune');
  });

  test("a remote client that has the same port as Patroni's connection is not taken for it", async () => {
    const host = await fakeHost();
    host.add(10, PATRONI);
    host.add(11, { words: ['postgres: a b 127.0.0.1(4096) idle'] });
    host.add(12, { words: ['postgres: a b 10.0.0.7(4096) idle'] });
    const ends = ['0100007F:1000 0100007F:1538', '0100007F:1538 0100007F:1000', '0100000A:1538 0700000A:1000'];
    host.put(`${host.procfs}/net/tcp`, ends.map((pair, i) => `${i}: ${pair} 01 0:0 0:0 0 26 0 ${10 + i}`).join('\n'));
    for (const pid of [10, 11, 12]) {
      mkdirSync(`${host.procfs}/${pid}/fd`);
      symlinkSync(`socket:[${pid}]`, `${host.procfs}/${pid}/fd/9`);
    }
    expect(groupsOf(await host.open())).toMatchObject({
      11: 'client backend: immune',
      12: 'client backend: throttled',
    });
  });
});

describe('the stall watch', () => {
  async function watching(role: string, group: 'immune' | 'throttled') {
    const host = await fakeHost();
    const watch = new StallWatch(host.dir);
    const now = vi.spyOn(performance, 'now');
    onTestFinished(() => now.mockRestore());
    const at = (seconds: number, state: string) => {
      now.mockReturnValue(seconds * 1000);
      host.add(10, { words: [], state });
      watch.look([{ pid: 10, role, group, reason: '' }], readProcesses([10]));
      return watch.seconds;
    };
    const writeSegment = (last: number, seconds: number) => {
      const path = `${host.dir}/pg_wal/00000001000000000000000${last}`;
      host.put(path, '');
      host.put(`${host.dir}/pg_wal/archive_status/00000001000000000000000${last - 1}.ready`, '');
      utimesSync(path, seconds, seconds);
    };
    return { at, writeSegment };
  }

  test('counts the unbroken sleep of the drain path', async () => {
    const { at } = await watching('checkpointer', 'immune');
    expect([at(2, 'D'), at(4, 'D'), at(5, 'S'), at(6, 'D'), at(7, 'D')]).toEqual([0, 2, 0, 0, 1]);
  });

  test("counts a client's sleep only while no WAL is written, in this segment or the next", async () => {
    const { at, writeSegment } = await watching('client backend', 'throttled');
    writeSegment(1, 100);
    expect([at(1, 'D'), at(2, 'D'), at(4, 'D')]).toEqual([0, 1, 3]);
    writeSegment(1, 101);
    expect([at(5, 'D'), at(6, 'D'), at(7, 'D')]).toEqual([0, 1, 2]);
    writeSegment(2, 102);
    expect([at(8, 'D'), at(9, 'S'), at(20, 'S')]).toEqual([0, 0, 0]);
  });
});
