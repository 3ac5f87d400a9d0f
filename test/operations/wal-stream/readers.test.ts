import { randomBytes } from 'node:crypto';
import { chown, readFile, writeFile } from 'node:fs/promises';
import { expect, test } from 'vitest';
import { drill, extract, init, push } from '../../../src/index.js';
import { notesIn } from '../../recovery/story.js';
import { beginStory, programsOf } from '../../server/story.js';
import { LAUNCHER_PATH } from '../../support/cli.js';
import { DEFAULT_VERSION } from '../../support/cluster.js';
import { tempDir } from '../../support/temp.js';
import { newPath } from '../push/scenario.js';
import { ownedDir, setArchiveCommand } from '../push/source/wal/archive-push-scenario.js';
import { startServing } from '../serve/scenario.js';
import { startService, streamedNote } from './service.js';

test('drill, extract and serve reach the last streamed commit of an encrypted repository', async () => {
  const { cluster } = await beginStory(DEFAULT_VERSION, { templates: true });
  const [repo, keyFile] = [await ownedDir(), `${await ownedDir()}/key`];
  await writeFile(keyFile, randomBytes(32).toString('hex'), { mode: 0o600 });
  await chown(keyFile, cluster.owner.uid, cluster.owner.gid);
  await init({ repo, keyFile });
  await setArchiveCommand(cluster, `${LAUNCHER_PATH} wal-push --repo ${repo} --key-file ${keyFile} %p`);
  await push({ dir: cluster.dir, repos: [repo], keyFile, readers: 1, checkpoint: 'fast' });
  const service = startService(cluster, repo, '--interval', '0.1s', '--key-file', keyFile);
  await streamedNote(cluster, repo, 'only streamed', { keyFile });
  await Promise.all([service.end('SIGKILL'), cluster.stop('immediate')]);
  const pgBin = programsOf(DEFAULT_VERSION);
  const common = { repo, keyFile, pgBin, readers: 1, scratch: await tempDir() };

  await expect(drill({ ...common, query: 'SELECT 1 / count(*) FROM notes' })).resolves.toMatchObject({ ok: true });

  const output = await newPath();
  await extract({ ...common, dbname: 'postgres', table: ['notes'], toEnd: true, output });
  expect(await readFile(output, 'utf8')).toContain('only streamed');

  const served = await startServing(await newPath(), ['--repo', repo, '--key-file', keyFile, '--pg-bin', pgBin]);
  expect(await notesIn(served.server)).toEqual(['only streamed']);
  await served.end('SIGTERM');
});
