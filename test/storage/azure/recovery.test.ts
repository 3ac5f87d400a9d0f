import { expect, test, vi } from 'vitest';
import { copy, doctor, init, prune, push, status, verify } from '../../../src/index.js';
import { newPath, valueIn } from '../../operations/push/scenario.js';
import { startServing } from '../../operations/serve/scenario.js';
import { startService, streamedNote, WAIT } from '../../operations/wal-stream/service.js';
import { note, notesIn } from '../../recovery/story.js';
import { beginStory, closeSegment, waitingIn } from '../../server/story.js';
import { azureContainer, signInWith, useAzurite } from '../../support/azure.js';
import { LAUNCHER_PATH } from '../../support/cli.js';
import { DEFAULT_VERSION } from '../../support/cluster.js';
import { startTinyproxy } from '../../support/tinyproxy.js';
import { treeOf } from '../../support/trees.js';

const azurite = useAzurite();

test('a cluster is archived and streamed to Azure through a proxy, and recovered to a point in time', async () => {
  const [{ url: repo }, proxy] = await Promise.all([azureContainer(azurite), startTinyproxy({ login: true })]);
  vi.stubEnv('HTTP_PROXY', proxy.url);
  signInWith({ AZURE_STORAGE_KEY: process.env.AZURE_STORAGE_KEY });
  await init({ repo });
  const variables = `AZURE_STORAGE_KEY=${process.env.AZURE_STORAGE_KEY} HTTP_PROXY=${proxy.url}`;
  const archive_command = `${variables} ${LAUNCHER_PATH} wal-push --repo '${repo}' %p`;
  const { cluster, notesAt } = await beginStory(DEFAULT_VERSION, { settings: { archive_command } });
  const backUp = () => push({ dir: cluster.dir, repos: [repo], readers: 1, checkpoint: 'fast' });
  await backUp();
  await note(cluster, 'before');
  const toTime = await valueIn(cluster, 'clock_timestamp()::text');
  await note(cluster, 'after');
  await closeSegment(cluster);
  await vi.waitFor(async () => expect(await waitingIn(cluster)).toEqual([]), WAIT);
  expect(await notesAt({ repo, toTime })).toEqual(['before']);

  expect(await backUp()).toMatchObject({ kind: 'incremental' });
  const service = startService(cluster, repo, '--interval', '0.1s');
  await streamedNote(cluster, repo, 'streamed');
  expect((await status({ repos: [repo] })).repos).toMatchObject([{ readable: true }]);
  await Promise.all([service.end('SIGKILL'), cluster.stop('immediate')]);

  expect((await prune({ repo, keepLast: 1 })).removed).toHaveLength(1);
  const served = await startServing(await newPath(), ['--repo', repo]);
  expect(await notesIn(served.server)).toEqual(['before', 'after', 'streamed']);
  expect(await served.end('SIGTERM')).toMatchObject({ status: 0 });

  const to = await newPath();
  expect(await copy({ repo, to, readers: 1 })).toMatchObject({ problems: [] });
  expect(await verify({ repo: to, readers: 1 })).toMatchObject({ problems: [] });
  expect(proxy.requests()).toContainEqual(expect.stringMatching(/^PUT .*\/wal\//));
});

test('doctor names the credentials, and warns before a SAS token expires', async () => {
  const { url, sas } = await azureContainer(azurite);
  const dir = await treeOf({ a: 'a' });
  await init({ repo: url });
  const findingsWith = async (days: number) => {
    signInWith({ AZURE_STORAGE_SAS_TOKEN: sas('rcwdl', days) });
    const { findings } = await doctor({ dir, repos: [url] });
    expect(JSON.stringify(findings)).toMatch(/the SAS token in AZURE_STORAGE_SAS_TOKEN, which expire(?!.*sig=)/);
    return findings.filter(({ check }) => /credentials|repository|proxy/.test(check)).map(({ status }) => status);
  };
  expect(await findingsWith(90)).toEqual(['ok', 'ok']);
  expect(await findingsWith(10)).toEqual(['warning', 'ok']);
  expect(await findingsWith(-1)).toEqual(['problem', 'problem']);
});

test('status fails in the last week of a SAS token that may write', async () => {
  const { url, sas } = await azureContainer(azurite);
  await push({ dir: await treeOf({ a: 'a' }), repos: [url], readers: 1 });
  const checksWith = async (token: string) => {
    signInWith({ AZURE_STORAGE_SAS_TOKEN: token });
    return (await status({ repos: [url] })).problems.map(({ check }) => check);
  };
  expect(await checksWith(sas('rcl', 8))).toEqual([]);
  expect(await checksWith(sas('rcl', 6))).toEqual(['credentials']);
  expect(await checksWith(sas('rl', 1))).toEqual([]);
});
