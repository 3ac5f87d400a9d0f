import { spawn } from 'node:child_process';
import { copyFileSync, mkdirSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { refuseServer } from '../../../src/operations/restore/delta/inspect.js';
import { REPLAY_DIRECTORY } from '../../../src/postgres/file-classes.js';
import { tempDir } from '../../support/temp.js';

test('a process that a killed restore left stopped is woken, so that it ends and --delta can go on', async () => {
  const [dir, program] = [realpathSync(await tempDir()), join(await tempDir(), 'postgres')];
  mkdirSync(join(dir, REPLAY_DIRECTORY), { recursive: true });
  writeFileSync(join(dir, 'postmaster.pid'), '');
  copyFileSync('/bin/sh', program);
  const left = spawn(program, ['-c', 'kill -STOP $$'], { cwd: dir });
  onTestFinished(() => void left.kill('SIGKILL'));
  await expect.poll(() => readFileSync(`/proc/${left.pid}/stat`, 'utf8')).toContain('(postgres) T');
  await expect(refuseServer(dir)).resolves.toBeUndefined();
});
