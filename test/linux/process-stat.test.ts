import { mkdir, writeFile } from 'node:fs/promises';
import { getPriority } from 'node:os';
import { expect, test } from 'vitest';
import { readProcessStat, userOf } from '../../src/linux/process-stat.js';
import { tempDir } from '../support/temp.js';
import { useKernelRoots } from './kernel-roots.js';

test('this process is read as Node knows it', () => {
  expect(readProcessStat('self')).toMatchObject({ pid: process.pid, parent: process.ppid, nice: getPriority() });
  expect(userOf(process.pid)).toBe(process.getuid());
});

test('a name with brackets, spaces and a line break shifts no field, and a process that is gone is null', async () => {
  const procfs = await tempDir();
  useKernelRoots({ proc: procfs });
  await mkdir(`${procfs}/7`);
  const fieldNumbers = Array.from({ length: 49 }, (_, index) => index + 4);
  await writeFile(`${procfs}/7/stat`, `7 (a) Z 1\n(b) S ${fieldNumbers.join(' ')}\n`);

  expect(readProcessStat(7)).toEqual({
    pid: 7,
    name: 'a) Z 1\n(b',
    state: 'S',
    parent: 4,
    session: 6,
    nice: 19,
    startTicks: '22',
    ignoredSignals: 33,
  });
  expect(readProcessStat(8)).toBeNull();
});
