import { chmod, mkdir, readFile, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { deviceNumberOf } from '../../../src/linux/block-device.js';
import { writeTree } from '../../io/files.js';
import { tempDir } from '../../support/temp.js';

/** A directory for PATH, whose programs are these shell scripts. */
export async function fakePrograms(scripts: Record<string, string>): Promise<string> {
  const dir = await tempDir();
  for (const [name, script] of Object.entries(scripts)) {
    await writeTree(dir, { [name]: `#!/bin/sh\n${script}\n` });
    await chmod(join(dir, name), 0o755);
  }
  return dir;
}

/** A procfs, and a busctl that "moves" the process into a cgroup with these files. It touches no real cgroup. */
export async function fakeSystemd(
  files: Record<string, string | number>,
  { killMode = 'process', rootFiles = {} } = {},
) {
  const procfs = await tempDir();
  await writeTree(procfs, {
    'self/cgroup': '0::/system.slice/nightly.service',
    'self/mountinfo': `30 20 0:26 / ${procfs}/cg rw - cgroup2 none rw`,
    'self/task/0': '',
    'cg/cgroup.procs': '',
  });
  await writeTree(join(procfs, 'cg'), rootFiles);
  await writeTree(join(procfs, 'template'), files);
  const bin = await fakePrograms({
    ionice: 'echo idle',
    busctl: `cd '${procfs}'
      case "$*" in
        *KillMode) echo 's "${killMode}"' ;;
        *RuntimeMaxUSec) echo 't 120000000' ;;
        *) echo "$*" >call; mv template "cg/\${10}"; echo "0::/\${10}" >self/cgroup ;;
      esac`,
  });
  return { procfs, path: `${bin}:${process.env.PATH}`, call: () => readFile(join(procfs, 'call'), 'utf8') };
}

/** A sysfs in which `path` is on a partition of md0, a RAID0 of two drives' partitions with 256 KiB chunks. */
export async function fakeArray(path: string): Promise<string> {
  const sysfs = await tempDir();
  await writeTree(sysfs, {
    'md0/dev': '9:0',
    'md0/md0p1/partition': 1,
    'md0/queue/minimum_io_size': 262144,
    'sda/dev': '8:0',
    'sda/sda1/partition': 1,
    'sda/queue/scheduler': '[mq-deadline] bfq none',
    'sdb/dev': '8:16',
    'sdb/sdb1/partition': 1,
    'sdb/queue/scheduler': 'mq-deadline [bfq] none',
  });
  for (const dir of ['dev/block', 'md0/slaves']) await mkdir(join(sysfs, dir), { recursive: true });
  await symlink(join(sysfs, 'md0/md0p1'), join(sysfs, 'dev/block', await deviceNumberOf(path)));
  for (const drive of ['sda', 'sdb']) {
    await symlink(join(sysfs, drive, `${drive}1`), join(sysfs, 'md0/slaves', `${drive}1`));
  }
  return sysfs;
}
