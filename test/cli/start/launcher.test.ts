import { spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { LAUNCHER_PATH } from '../../support/cli.js';
import { tempDir } from '../../support/temp.js';

const text = readFileSync(LAUNCHER_PATH, 'utf8');

async function runCopy(content: string, args: string[]) {
  const path = join(await tempDir(), 'direct-backup');
  writeFileSync(path, content);
  return spawnSync('sh', [path, ...args], { encoding: 'utf8' });
}

test('a launcher that was cut short at any block never reports a segment as archived', async () => {
  for (let bytes = 512; bytes < text.trimEnd().length; bytes += 512)
    expect((await runCopy(text.slice(0, bytes), ['wal-push', 'pg_wal/X'])).status, `${bytes} bytes`).toBe(2);
});

test('a copy of the launcher says what it lacks, and recovery does not take that for the end of WAL', async () => {
  const stderr = expect.stringContaining('link to the command');
  expect(await runCopy(text, ['list'])).toMatchObject({ status: 1, stderr });
  expect(await runCopy(text, ['wal-push', 'pg_wal/X'])).toMatchObject({ status: 1, stderr });
  expect(await runCopy(text, ['wal-fetch', 'X', 'pg_wal/RECOVERYXLOG'])).toMatchObject({ status: 126, stderr });
});

test('without Node.js it says how to name one', () => {
  const outcome = spawnSync(LAUNCHER_PATH, ['list'], { encoding: 'utf8', env: { DIRECT_BACKUP_NODE: '/absent' } });
  expect(outcome).toMatchObject({ status: 127, stderr: expect.stringContaining('its path in DIRECT_BACKUP_NODE') });
});
