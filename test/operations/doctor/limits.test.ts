import { mkdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { checkCgroup, checkSchedulers } from '../../../src/operations/doctor/limits.js';
import { useKernelRoots } from '../../linux/kernel-roots.js';
import { tempDir } from '../../support/temp.js';

const USER_MANAGER = 'cgroup/user.slice/user-26.slice/user@26.service';

async function hostWith(files, uid = 0) {
  const root = await tempDir();
  const all = {
    'proc/self/cgroup': '0::/\n',
    'proc/self/mountinfo': `30 20 0:26 / ${root}/cgroup rw - cgroup2 cgroup2 rw\n`,
    'cgroup/cgroup.controllers': 'cpu io memory\n',
    ...files,
  };
  for (const [name, text] of Object.entries(all)) {
    await mkdir(dirname(join(root, name)), { recursive: true });
    await writeFile(join(root, name), text);
  }
  useKernelRoots({ proc: join(root, 'proc') });
  return { hasSystemd: true, uid };
}

const on = (scheduler) => [{ path: '/pg', device: { name: 'sda', number: '8:0', scheduler, members: [] } }];

test('the limits that a scheduler would ignore are named', async () => {
  await hostWith({});
  expect(checkSchedulers(on('bfq')).status).toBe('ok');
  expect(checkSchedulers(on('none'))).toMatchObject({
    status: 'warning',
    message: expect.stringContaining('IOWeight'),
    fix: expect.stringContaining('echo bfq > /sys/block/sda/queue/scheduler'),
  });
  await hostWith({ 'cgroup/io.cost.qos': '8:0 enable=1 ctrl=auto\n' });
  expect(checkSchedulers(on('none')).message).not.toContain('IOWeight');
});

test('the limits that lack a controller are named', async () => {
  const check = async (files, uid) => checkCgroup(on('bfq'), await hostWith(files, uid));
  expect((await check({})).status).toBe('ok');
  expect((await check({ 'proc/self/cgroup': '4:memory:/\n' })).message).toContain('does not use cgroup v2');
  expect((await check({}, 26)).fix).toContain('loginctl enable-linger 26');
  expect(await check({ [`${USER_MANAGER}/cgroup.controllers`]: 'cpu memory\n' }, 26)).toMatchObject({
    status: 'warning',
    message: expect.stringContaining('under --confine, IOWeight, IOReadBandwidthMax, IOReadIOPSMax would do nothing'),
  });
});
