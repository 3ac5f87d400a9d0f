import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test, vi } from 'vitest';
import { LAUNCHER_PATH } from '../support/cli.js';
import { s3Bucket } from '../support/s3.js';
import { S3_ACCESS, S3_REGION } from '../support/servers/environment.js';
import { tempDir } from '../support/temp.js';
import { type DebianHost, newDebianHost, DEBIAN_VERSION as V } from './debian-host.js';
import { substitute } from './host.js';
import { commandsOf, readPage } from './markdown.js';

const PATIENCE = { timeout: 60_000, interval: 100 };
const [ETC, DATA] = [`/etc/postgresql/${V}/main`, `/var/lib/postgresql/${V}/main`];
const [OLD_KEY, NEW_KEY] = ['/etc/direct-backup/main.key', '/var/lib/postgresql/backup.key'];
const STORE = { AWS_REGION: S3_REGION, AWS_EC2_METADATA_DISABLED: 'true' };
const KEYS = { AWS_ACCESS_KEY_ID: S3_ACCESS.accessKeyId, AWS_SECRET_ACCESS_KEY: S3_ACCESS.secretAccessKey };
const SECRETS = [S3_ACCESS.secretAccessKey, 'hunter2', 'tok3n'];
/** Each file with its mode and content, but for the one whose comments a backup leaves out. */
const DESCRIBE = `cd ${ETC}; find . -type f ! -name environment ! -name '*.before-adopt' -printf '%p %u %m ' -exec md5sum {} ';' | sort`;

describe.skipIf(!V && !process.env.CI)('a cluster from pg_createcluster', () => {
  let repo: string;
  let keyFile: string;
  let old: DebianHost;
  let configuration: string;

  const newHost = async () => {
    const host = await newDebianHost({ ...STORE, ...KEYS });
    await host.shell(`install -o postgres -m 600 ${keyFile} ${NEW_KEY}`);
    return host;
  };
  const opening = () => `--repo '${repo}' --key-file ${NEW_KEY}`;

  beforeAll(async () => {
    repo = (await s3Bucket()).url;
    keyFile = join(await tempDir(), 'key');
    writeFileSync(keyFile, `${'5e'.repeat(32)}\n`);
    old = await newHost();
    const environment = Object.entries({ ...STORE, ...KEYS, API_TOKEN: 'tok3n' });
    await old.shell(`pg_createcluster ${V} main
      install -D -o postgres -m 600 ${keyFile} ${OLD_KEY}
      cat >/etc/direct-backup/config.toml <<END
source = "billing"  # the old passphrase was hunter2
[doctor]
dbname = "user=backup password=hunter2"
[repo.offsite]
url = "${repo}"
key-file = "main.key"
END
      cd ${ETC}
      printf '%s\\n' ${environment.map(([name, value]) => `"${name} = '${value}'"`).join(' ')} >>environment
      echo "include 'direct-backup.conf'" >>postgresql.conf
      echo "archive_mode = on
archive_command = 'DIRECT_BACKUP_NODE=${process.execPath} ${LAUNCHER_PATH} wal-push %p'" >direct-backup.conf
      echo 'work_mem = 7MB' >conf.d/tuning.conf
      echo 'local all clerk reject' >>pg_hba.conf
      echo 'staff root postgres' >>pg_ident.conf
      echo manual >start.conf
      echo "pg_ctl_options = '-t 90'" >pg_ctl.conf
      chown -R postgres: .
      printf '[Service]\\nEnvironment=API_TOKEN=tok3n\\nExecStart=direct-backup prune --keep-within 9y\\n' >/etc/systemd/system/direct-backup-main-prune.service
      pg_ctlcluster ${V} main start`);
    await old.asPostgres('direct-backup init');
    await old.sql('CREATE TABLE orders AS SELECT 1 AS id');
    await old.asPostgres(`direct-backup push ${DATA}`);
    await order(old, 2);
    configuration = await old.shell(DESCRIBE);
  });

  test('keeps its configuration beside a copy, and through a rewind on its own host', async () => {
    await old.shell(
      `echo 'local all intern reject' >>${ETC}/pg_hba.conf; echo '# edited' >>/etc/direct-backup/config.toml`,
    );
    const describeAll = () => old.shell(`find /etc/postgresql /etc/direct-backup -printf '%p %T@\\n' | sort`);
    const before = await describeAll();

    const copy = '/var/lib/postgresql/copy';
    expect(await old.asPostgres(`direct-backup restore ${copy}`)).toContain(`pg_ctl -D ${copy} start`);
    expect(await old.shell(`cat ${copy}/direct-backup.settings/etc/direct-backup/config.toml`)).toContain('billing');
    await old.shell(`grep -rlF ${SECRETS.map((secret) => `-e ${secret}`).join(' ')} ${copy}`, 1);
    expect(await old.shell(`direct-backup adopt ${copy}`, 1)).toMatch(/is running and archiving.*main stop/s);

    await old.shell(`pg_ctlcluster ${V} main stop`);
    expect(await old.shell(`direct-backup adopt ${copy}`)).toContain(`that is for the cluster in ${DATA}`);
    const rewound = await old.asPostgres(`direct-backup restore ${DATA} --delta --discard-wal`);
    expect(rewound).toContain(`pg_ctlcluster ${V}/main start`);
    expect(await old.asPostgres(`direct-backup adopt ${DATA}`)).toContain(
      'stays as it is; it differs in pg_hba.conf from',
    );
    expect(await describeAll()).toBe(before);
    await old.lose();
  });

  test('comes back by the runbook over a new installation, and again where there is no cluster', async () => {
    const commands = commandsOf(readPage('docs/runbook.md'))
      .filter(({ section }) => ['Before you start', 'A Debian host is lost'].includes(section))
      .map(({ text }) => substitute(text, { '17': V, 's3://backups/main': `'${repo}'` }));
    const fresh = await newHost();
    await fresh.shell(`pg_createcluster ${V} main --start`);
    const freshRules = await fresh.shell(`cat ${ETC}/pg_hba.conf`);

    const output = await fresh.shell(commands.join('\n'));

    expect(output).toContain('had API_TOKEN set');
    const [, units] = /Give it the flags in (\S+),/.exec(output);
    expect(await fresh.shell(`cat ${units}/direct-backup-main-*`)).toBe(
      'ExecStart=direct-backup prune --keep-within 9y',
    );
    await expectOriginal(fresh, '1,2');
    expect(await fresh.shell(`cat ${ETC}/pg_hba.conf.before-adopt`)).toBe(freshRules);
    expect(await fresh.shell(`stat -c '%U %a' ${ETC}/environment ${OLD_KEY} /etc/direct-backup/config.toml`)).toBe(
      'postgres 600\npostgres 600\nroot 644',
    );
    expect(await fresh.shell(`cat ${OLD_KEY}`)).toBe(readFileSync(keyFile, 'utf8').trim());
    expect(JSON.parse(await fresh.asPostgres(`direct-backup adopt ${DATA} --json 2>/dev/null`)).files).toEqual([]);
    await order(fresh, 3);
    await fresh.lose();

    const bare = await newHost();
    const advice = await bare.shell(commands.filter((command) => !/ stop$|^mv /.test(command)).join('\n'));
    expect(advice).toContain(`Then start it:\n  pg_ctlcluster ${V}/main start`);
    await expectOriginal(bare, '1,2,3');
    // The directory knows its name without any configuration.
    const pushed = await bare.asPostgres(`direct-backup push ${DATA} --config /dev/null ${opening()} --json --quiet`);
    expect(JSON.parse(pushed).source).toMatch(/\.billing$/);
    await bare.lose();
  });

  test('names all that it lacks beside another cluster, and gets its key in /etc but nowhere else', async () => {
    const host = await newHost();
    const config = '/etc/direct-backup/config.toml';
    const saved = `${DATA}/direct-backup.settings${config}`;
    const adopt = (status: number, key = NEW_KEY) =>
      host.shell(`direct-backup adopt ${DATA} --key-file ${key}`, status);
    const nameKey = (path: string) => host.shell(`sed -i 's|^key-file.*|key-file = "${path}"|' ${saved}`);
    await host.shell(`pg_createcluster ${V} other --port 5441 -o 'archive_command=false wal-push' --start
      direct-backup restore ${DATA} ${opening()}`);

    await nameKey('/etc/profile.d/backup.key');
    expect(await adopt(3)).toMatch(
      /CANNOT ARCHIVE.*config.toml is not put back.*backup.key is missing.*root writes only/s,
    );
    await nameKey('/etc/backup.key');
    await host.shell('ln -s /etc/elsewhere /etc/backup.key');
    expect(await adopt(3)).toContain('a link is in its place');
    await host.shell(`rm /etc/backup.key; (umask 077; echo private >/etc/private); ln -s /etc/private ${NEW_KEY}.link`);
    expect(await adopt(2, `${NEW_KEY}.link`)).toContain('through a link');
    await host.shell('for f in elsewhere backup.key profile.d/backup.key; do test ! -e /etc/$f; done');
    const plain = '--repo /var/lib/postgresql/plain --key-file none';
    expect(await host.asPostgres(`direct-backup push ${DATA} ${plain}`)).toContain(`${config}, which is missing`);

    await host.shell(
      `pg_ctlcluster ${V} other stop; sed -i 's|config.toml": [0-9]*|config.toml": 4095|' ${DATA}/direct-backup.original`,
    );
    await adopt(0);
    expect(await host.shell(`stat -c '%U %a' /etc/backup.key ${config}`)).toBe('postgres 600\nroot 644');
    await adopt(0, '/etc/private');
    await host.shell(`cmp /etc/backup.key ${NEW_KEY}; pg_ctlcluster ${V} main start`);
    await order(host, 4);
    await host.lose();
  });

  test('is not left to run without archiving under a new configuration, whatever its name there', async () => {
    const host = await newHost();
    const data = `/var/lib/postgresql/${V}/spare`;
    await host.shell(`pg_createcluster ${V} spare --port 5440; rm -r ${data}`);
    const restored = await host.asPostgres(`direct-backup restore ${data} --keep-archiving ${opening()}`);
    expect(restored).toMatch(/WILL NOT ARCHIVE.*direct-backup adopt/);
    await host.shell(`pg_ctlcluster ${V} spare start`);
    expect(await host.asPostgres(`direct-backup status ${data} ${opening()}`, 3)).toContain('archive_mode is off');

    expect(await host.asPostgres(`direct-backup adopt ${data}`, 1)).toMatch(/main.key is missing.*run adopt as root/s);
    expect(await host.shell(`direct-backup adopt ${data} --dry-run`, 3)).toContain(`${OLD_KEY} is missing`);
    await host.shell('find /etc/direct-backup', 1);
    const adopted = await host.shell(`direct-backup adopt ${data} --key-file ${NEW_KEY}`);
    expect(adopted).toContain(`pg_ctlcluster ${V}/spare restart`);
    expect(adopted).not.toContain('could not ask');
    await host.shell(`pg_ctlcluster ${V}/spare restart; test ! -e ${ETC}`);

    expect(await host.sql('SHOW work_mem', '-p 5440')).toBe('7MB');
    expect(await host.sql('SHOW hba_file', '-p 5440')).toBe(`/etc/postgresql/${V}/spare/pg_hba.conf`);
    await order(host, 5, '-p 5440');
  });

  async function expectOriginal(host: DebianHost, orders: string) {
    expect(await host.sql("SELECT string_agg(id::text, ',' ORDER BY id) FROM orders")).toBe(orders);
    expect(await host.shell(DESCRIBE)).toBe(configuration);
    expect(await host.sql('SHOW work_mem')).toBe('7MB');
  }
});

/** Commits an order, and waits until the server has archived it. */
async function order(host: DebianHost, id: number, flags = '') {
  await host.sql(`INSERT INTO orders VALUES (${id})`, flags);
  const name = await host.sql('SELECT pg_walfile_name(pg_switch_wal() - 1)', flags);
  const isArchived = `SELECT last_archived_wal >= '${name}' FROM pg_stat_archiver`;
  await vi.waitFor(async () => expect(await host.sql(isArchived, flags)).toBe('t'), PATIENCE);
}
