import * as fs from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, expect, test, vi } from 'vitest';
import { adopt, push, restore } from '../../../src/index.js';
import { settingsOnDisk } from '../../../src/postgres/config/discovery.js';
import { startCluster } from '../../support/cluster.js';
import { makeOwnedScratch, SERVER_OWNER } from '../../support/servers/scratch.js';
import { tempDir } from '../../support/temp.js';
import { newPath } from '../push/scenario.js';

const OWN_CONFIG = 'source = "billing"\n';
let repo: string;
let home: string;
let etc: string;
let data: string;

const read = (path: string) => fs.readFileSync(path, 'utf8');
function write(path: string, text: string) {
  fs.writeFileSync(path, text);
  fs.chownSync(path, SERVER_OWNER.uid, SERVER_OWNER.gid);
}

/** A stopped cluster that does not archive, in Debian's layout below `home`. */
beforeAll(async () => {
  const cluster = await startCluster({ initdbArgs: ['--wal-segsize=1'] });
  await cluster.stop();
  [repo, home, data] = [await newPath(), await makeOwnedScratch('home', await tempDir()), cluster.dir];
  etc = join(home, `${cluster.version}/main`);
  fs.mkdirSync(join(etc, 'conf.d'), { recursive: true });
  fs.chmodSync(etc, 0o750);
  for (const path of [join(etc, '..'), etc]) fs.chownSync(path, SERVER_OWNER.uid, SERVER_OWNER.gid);
  for (const name of ['postgresql.conf', 'pg_hba.conf', 'pg_ident.conf'])
    fs.renameSync(join(data, name), join(etc, name));
  const settings = `data_directory = '${data}'\ninclude_dir 'conf.d'\nlog_directory = '${home}'\n`;
  fs.appendFileSync(join(etc, 'postgresql.conf'), settings);
  write(join(etc, 'environment'), "TZ = 'UTC' # hunter2\nDIRECT_BACKUP_PASSPHRASE = 'hunter2'\n");
  write(join(home, 'config.toml'), OWN_CONFIG);
  fs.symlinkSync(join(home, 'server.log'), join(etc, 'log'));
  vi.stubEnv('PG_CLUSTER_CONF_ROOT', home);
  const configFiles = [{ path: join(home, 'config.toml'), text: OWN_CONFIG }];
  await push({ dir: data, repos: [repo], source: 'billing', configFiles });
  return () => vi.unstubAllEnvs();
});

afterEach(() => void vi.stubEnv('DIRECT_BACKUP_PASSPHRASE', undefined));

test('what was edited on the same host since the backup stays', async () => {
  fs.appendFileSync(join(etc, 'pg_hba.conf'), 'local all intern reject\n');
  fs.appendFileSync(join(home, 'config.toml'), 'keep-last = 9\n');

  expect((await restore({ dir: data, repo, delta: true, keepArchiving: true })).warnings.join()).not.toContain('lacks');
  const { files, warnings } = await adopt({ dir: data });

  expect(files).toEqual([]);
  expect(warnings).toEqual([expect.stringContaining('differs in pg_hba.conf from'), expect.stringContaining('edited')]);
});

test('on a host without the cluster it goes back for another data directory, and a failed attempt is finished', async () => {
  for (const path of [join(etc, '..'), join(home, 'config.toml')]) fs.rmSync(path, { recursive: true });
  const { dir } = await restore({ dir: await newPath(), repo });
  expect(fs.readdirSync(home)).toEqual([]);
  vi.stubEnv('DIRECT_BACKUP_PASSPHRASE', "it's new");
  const obstacle = join(home, 'config.toml.direct-backup-new');
  fs.mkdirSync(obstacle);
  await expect(adopt({ dir })).rejects.toThrow(`cannot write ${home}/config.toml`);
  expect((await settingsOnDisk(dir)).get('direct_backup.sealed_archive_mode')).toBe('off');
  fs.rmdirSync(obstacle);

  expect(await adopt({ dir })).toMatchObject({
    sourceName: 'billing',
    debianCluster: expect.stringMatching(/\/main$/),
    warnings: [],
  });

  expect(Object.fromEntries(await settingsOnDisk(dir))).toMatchObject({ data_directory: dir, log_directory: home });
  expect(read(join(etc, 'environment'))).toBe("TZ = 'UTC'\nDIRECT_BACKUP_PASSPHRASE = 'it\\'s new'\n");
  expect(read(join(home, 'config.toml'))).toBe(OWN_CONFIG);
  expect([fs.readlinkSync(join(etc, 'log')), fs.readdirSync(join(etc, 'conf.d'))]).toEqual([
    join(home, 'server.log'),
    [],
  ]);
  expect(fs.statSync(etc)).toMatchObject({ uid: SERVER_OWNER.uid, mode: 0o40750 });
});

test.runIf(process.getuid() === 0)("root writes nothing for the cluster's owner that the owner could not", async () => {
  const [roots, { dir }] = [await tempDir(), await restore({ dir: await newPath(), repo })];
  fs.cpSync(join(dir, 'direct-backup.settings', home), join(dir, 'direct-backup.settings', roots), { recursive: true });
  write(join(dir, 'direct-backup.settings', roots, 'config.toml'), OWN_CONFIG);
  const notes = join(dir, 'direct-backup.original');
  write(notes, read(notes).replace(`${home}/config.toml`, `${roots}/config.toml`));

  expect((await adopt({ dir })).warnings.join()).toContain("the cluster's owner may not write there");
  expect(fs.readdirSync(roots)).toEqual([]);
});
