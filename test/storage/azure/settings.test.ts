import { describe, expect, test } from 'vitest';
import { redactSecrets } from '../../../src/common/errors.js';
import { withoutSecrets } from '../../../src/postgres/config/debian-cluster.js';
import { resolveAzureSettings } from '../../../src/storage/azure/settings.js';
import { formatStorageUrl, parseStorageUrl } from '../../../src/storage/drivers.js';
import { refuseWalGPrefix } from '../../../src/storage/wal-g.js';

const KEY = 'hunter2+hunter2/AA==';
const SAS = 'sv=2023-11-03&sp=rl&se=2099-01-01T00%3A00%3A00Z&sig=hunter2%2Bx%3D';
const STRING = `DefaultEndpointsProtocol=https;AccountName=one;AccountKey=${KEY};EndpointSuffix=core.windows.net`;

const resolved = async (url: string, env: object) => resolveAzureSettings(parseStorageUrl(url), env);
const wordsOf = (failure: Promise<unknown>) =>
  failure.then(
    () => 'no refusal',
    ({ code, message, hint }) => `${code} ${message}; ${hint}`,
  );

describe('a URL', () => {
  test('has one spelling', () => {
    const location = parseStorageUrl('AZURE://box//a b/?access-tier=cool&account=One');
    expect(formatStorageUrl(location)).toBe('azure://box/a%20b?account=one&access-tier=Cool');
  });

  test.each([
    ['azure://Box/p', /name of a container/],
    ['azure://one.blob.core.windows.net/box', /\?account=NAME/],
    ['azure://box/a./b', /ends in a dot/],
    ['azure://box/p&account=one', /do not start with \?/],
    ['azure://box?access-tier=archive', /cannot be read at once/],
    ['azure://box?endpoint=http://127.0.0.1:1/one/box', /names a container too/],
    ['azure://box?region=x', /"region" is unknown/],
    ['azure://box?proxy=http://u:hunter2@p', /HTTPS_PROXY/],
    ['azure://box?endpoint=https://one.dfs.core.windows.net', /as https:\/\/one.blob.core.windows.net$/],
    ['azure://box?endpoint=https://one.blob.core.windows.net/box', /names a container too/],
    [`azure://box?${SAS}`, /holds credentials.*AZURE_STORAGE_SAS_TOKEN/],
    [`azure://box?account=one&account-key=${KEY}`, /holds credentials/],
    [`azure://one:${KEY}@box`, /holds credentials/],
    [`https://one.blob.core.windows.net/box?${SAS}`, /azure:\/\/container.*AZURE_STORAGE_SAS_TOKEN/],
    ['abfss://box@one.dfs.core.windows.net/p', /azure:\/\/container/],
    ['azure:box/p', /mistyped/],
    [STRING, /is a connection string/],
  ])('%s is refused', async (url, words) => {
    const said = await wordsOf(resolved(url, {}));
    expect(said).toMatch(words);
    expect(said).not.toContain('hunter2');
  });

  test("is no place for a repository inside WAL-G's", () => {
    const env = { WALG_AZ_PREFIX: 'azure://box/pg' };
    expect(() => refuseWalGPrefix('azure://box/pg/ours?account=one', env)).toThrow(/WALG_AZ_PREFIX/);
    for (const url of ['azure://box/other', 's3://box/pg']) refuseWalGPrefix(url, env);
  });
});

describe('the variables', () => {
  test.each([
    [{ AZURE_STORAGE_ACCOUNT: 'one', AZURE_STORAGE_KEY: KEY }],
    [{ AZURE_STORAGE_ACCOUNT: ' One\r', AZURE_STORAGE_ACCESS_KEY: `"${KEY}"\n` }],
    [{ AZURE_STORAGE_SERVICE_ENDPOINT: 'https://one.blob.core.windows.net/', AZURE_STORAGE_KEY: KEY }],
    [{ AZURE_STORAGE_CONNECTION_STRING: STRING, AZURE_STORAGE_ACCOUNT: 'two', AZURE_STORAGE_KEY: 'AAAA' }],
    [{ AZURE_STORAGE_CONNECTION_STRING: `accountname=one;\n  accountkey=${KEY};\n` }],
  ])('%j give one account and key', async (env) => {
    expect(await resolved('azure://box/p', env)).toMatchObject({
      url: 'azure://box/p?account=one',
      endpoint: 'https://one.blob.core.windows.net',
      credential: { key: Buffer.from(KEY, 'base64') },
    });
  });

  test.each([SAS, `?${SAS}`, `"${SAS}"`, `https://one.blob.core.windows.net/box?${SAS}`, decodeURIComponent(SAS)])(
    'take the SAS token %s',
    async (token) => {
      const { credential } = await resolved('azure://box?account=one', { AZURE_STORAGE_SAS_TOKEN: token });
      expect(credential).toMatchObject({ query: { sv: '2023-11-03', sig: 'hunter2+x=' }, expiresAt: new Date('2099') });
    },
  );

  test("put another cloud's endpoint into the URL", async () => {
    const env = { AZURE_STORAGE_CONNECTION_STRING: STRING.replace('windows.net', 'chinacloudapi.cn') };
    const { url } = await resolved('azure://box', env);
    expect(url).toBe('azure://box?account=one&endpoint=https://one.blob.core.chinacloudapi.cn');
  });

  test('serve two accounts, and never give one the secret or the endpoint of another', async () => {
    const env = {
      AZURE_STORAGE_CONNECTION_STRING: `BlobEndpoint=http://127.0.0.1:1/one;SharedAccessSignature=${SAS}`,
      AZURE_STORAGE_ACCOUNT: 'two',
      AZURE_STORAGE_KEY: KEY,
    };
    const all = await Promise.all(['one', 'two', 'three'].map((name) => resolved(`azure://box?account=${name}`, env)));
    expect(all.map(({ endpoint, credential }) => `${endpoint} ${credential.kind}`)).toEqual([
      'http://127.0.0.1:1/one sas',
      'https://two.blob.core.windows.net key',
      'https://three.blob.core.windows.net managed',
    ]);
  });

  test('leave the key out with AZURE_STORAGE_AUTH_MODE=login', async () => {
    const env = { AZURE_STORAGE_CONNECTION_STRING: STRING, AZURE_STORAGE_AUTH_MODE: 'login' };
    expect(await resolved('azure://box', env)).toMatchObject({ account: 'one', credential: { kind: 'managed' } });
  });

  test.each([
    [{ AZURE_STORAGE_KEY: KEY }, /which storage account/],
    [{ AZURE_STORAGE_ACCOUNT: 'one', AZURE_STORAGE_KEY: SAS }, /AZURE_STORAGE_KEY: its account key is not Base64/],
    [{ AZURE_STORAGE_ACCOUNT: 'one', AZURE_STORAGE_SAS_TOKEN: 'sv=2023-11-03' }, /no signature.*quote it/],
    [{ AZURE_STORAGE_ACCOUNT: STRING }, /AZURE_STORAGE_ACCOUNT: its account is not/],
    [{ AZURE_STORAGE_CONNECTION_STRING: 'DefaultEndpointsProtocol=https' }, /no AccountName.*quote it/],
    [{ AZURE_STORAGE_SERVICE_ENDPOINT: `https://one.blob.core.windows.net/?${SAS}` }, /ENDPOINT: it holds credentials/],
    [{ AZURE_STORAGE_SERVICE_ENDPOINT: 'http://127.0.0.1:1/one' }, /token is not sent over http/],
    [{ AZURE_STORAGE_ACCOUNT: 'one', AZURE_CLIENT_SECRET: 'hunter2' }, /needs AZURE_TENANT_ID/],
  ])('%j are refused', async (env, words) => {
    const said = await wordsOf(resolved('azure://box', env));
    expect(said).toMatch(words);
    expect(said).toMatch(/^USAGE(?!.*hunter2)/);
  });
});

test("no secret of Azure's or a proxy's is shown, or kept in a backup", () => {
  expect(redactSecrets(`${STRING} and https://host/?${SAS}`)).not.toContain('hunter2');
  const secrets = { AZURE_STORAGE_KEY: KEY, AZURE_CLIENT_SECRET: 'hunter2', https_proxy: 'me:hunter2@proxy:3128' };
  const settings = { AZURE_STORAGE_ACCOUNT: 'one', HTTP_PROXY: 'http://proxy:3128', NO_PROXY: 'a,b' };
  const file = (variables: object) => Object.entries(variables).map(([name, value]) => `${name} = '${value}'\n`);
  const saved = withoutSecrets(file({ ...secrets, ...settings }).join(''));
  expect(saved).toContain(file(settings).join(''));
  expect(saved).not.toContain('hunter2');
});
