import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { S3_ACCESS } from '../../support/servers/environment.js';
import { tempDir } from '../../support/temp.js';
import { noise } from '../../support/trees.js';
import { ANY_SIZE, MIB, proxied } from '../helpers.js';

test('credentials that are about to expire are fetched again, and the new ones are used', async () => {
  const dir = await tempDir();
  const issue = (AccessKeyId: string, minutes: number) => {
    const Expiration = new Date(Date.now() + minutes * 60_000);
    const credentials = { Version: 1, AccessKeyId, SecretAccessKey: S3_ACCESS.secretAccessKey, Expiration };
    writeFileSync(join(dir, 'issued'), JSON.stringify(credentials));
  };
  writeFileSync(join(dir, 'config'), `[default]\ncredential_process = cat ${join(dir, 'issued')}\n`);
  vi.stubEnv('AWS_CONFIG_FILE', join(dir, 'config'));
  vi.stubEnv('AWS_ACCESS_KEY_ID', undefined);
  onTestFinished(() => void vi.unstubAllEnvs());
  const { proxy, storage } = await proxied();
  proxy.rule = () => ({ status: 404, code: 'NoSuchKey' });
  const keyInUse = async () => {
    await expect(storage.get('a', ANY_SIZE)).rejects.toMatchObject({ code: 'OBJECT_NOT_FOUND' });
    return /Credential=(\w+)/.exec(proxy.requests.at(-1).headers.authorization)[1];
  };

  issue('first', 1);
  expect(await keyInUse()).toBe('first');
  issue('second', 60);
  await expect.poll(keyInUse, { timeout: 60_000 }).toBe('second');
});

test('replies that are refused unread do not use up the connections', async () => {
  const { storage } = await proxied({ retryBudgetMs: 0 });
  await storage.put('pack', noise(MIB));
  const sockets = () => process.getActiveResourcesInfo().filter((kind) => kind === 'TCPSocketWrap').length;
  const before = sockets();
  for (let n = 0; n < 60; n++) {
    await expect(storage.get('pack', { maxBytes: 10 })).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
    await expect(storage.get('absent', ANY_SIZE)).rejects.toMatchObject({ code: 'OBJECT_NOT_FOUND' });
  }
  expect(await storage.get('pack', ANY_SIZE)).toHaveLength(MIB);
  await expect.poll(sockets, { timeout: 10_000 }).toBeLessThan(before + 10);
});
