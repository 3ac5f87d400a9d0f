import { mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Service } from '../../../src/operations/backpressure/cgroups/service.js';
import { useKernelRoots } from '../../linux/kernel-roots.js';
import { tempDir } from '../../support/temp.js';

export const POSTMASTER = 5_000_100;
export const UNIT = '/system.slice/patroni.service';

interface FakeProcess {
  words: string[];
  name?: string;
  parent?: number;
  uid?: number;
  state?: string;
  startTicks?: number;
  cwd?: string;
}

/** A /proc and a cgroup tree made of plain files, with a postmaster in the cgroup `path`. */
export async function fakeHost(path = UNIT) {
  const root = await tempDir();
  const [dir, procfs, mount] = [join(root, 'data'), join(root, 'proc'), join(root, 'cgroup')];
  const cgroup = join(mount, path).replace(/\/$/, '');
  const put = (file: string, text: string) => {
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, text);
  };
  const members = new Set<number>();
  const add = (pid: number, process: FakeProcess) => {
    const { words, name = 'postgres', parent = POSTMASTER, uid = 26, state = 'S', startTicks = 7, cwd } = process;
    put(
      `${procfs}/${pid}/stat`,
      `${pid} (${name}) ${state} ${parent} ${'0 '.repeat(17)}${startTicks}${' 0'.repeat(20)}`,
    );
    put(`${procfs}/${pid}/cmdline`, `${words.join('\0')}\0`);
    put(`${procfs}/${pid}/status`, `Name:\t${name}\nUid:\t${uid}\t${uid}\n`);
    put(`${procfs}/${pid}/cgroup`, `0::${path}\n`);
    if (cwd) symlinkSync(cwd, `${procfs}/${pid}/cwd`);
    put(`${cgroup}/cgroup.procs`, [...members.add(pid)].join('\n'));
  };

  put(`${dir}/postmaster.pid`, `${POSTMASTER}\n${dir}\n`);
  mkdirSync(`${dir}/pg_wal`);
  put(`${procfs}/self/mountinfo`, `30 20 0:26 / ${mount} rw - cgroup2 cgroup2 rw\n`);
  put(`${procfs}/self/cgroup`, '0::/\n');
  for (let at = cgroup; at !== root; at = dirname(at)) {
    put(`${at}/cgroup.controllers`, 'cpu io memory\n');
    put(`${at}/cgroup.subtree_control`, '');
    put(`${at}/cgroup.type`, 'domain\n');
  }
  add(POSTMASTER, { words: ['/usr/bin/postgres', '-D', dir], parent: 1, cwd: dir });
  add(POSTMASTER + 1, { words: ['postgres: checkpointer '] });

  useKernelRoots({ proc: procfs, sys: `${root}/sys` });

  return {
    dir,
    procfs,
    mount,
    cgroup,
    put,
    add,
    /** It stays in cgroup.procs, as if it ended just after that was read. */
    end: (pid: number) => rmSync(`${procfs}/${pid}`, { recursive: true }),
    open: (isDelegated = true) =>
      Service.open(dir, {
        exemptUsers: [],
        askDelegated: async () => isDelegated,
      }),
  };
}
