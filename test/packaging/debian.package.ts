import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { newDebianRoot } from './debian-root.js';
import { packageFile } from './packages.js';

const DATA = '/var/lib/postgresql/15/main';
const REPO = '/var/lib/postgresql/backups';
const ROWS = 'SELECT count(*), sum(n) FROM kept';

/** The package as a later build of it would be: with all its code in another folder. */
const MAKE_NEXT = `dpkg-deb --raw-extract /mnt/*_amd64.deb /next
cd /next/usr/lib/direct-backup
mv builds/* builds/next
ln -sfn builds/next/dist dist
sed -i 's/^Version: .*/&+next/' /next/DEBIAN/control
rm /next/DEBIAN/md5sums
dpkg-deb -Znone --build /next /next.deb`;

test("in a minimal Debian, the Dockerfile's steps install it, and it archives through an upgrade", async () => {
  const { shell } = await newDebianRoot();
  const sql = (text: string, port = 5432) => shell(`psql -p ${port} -qAtc "${text}"`, 'postgres');
  expect(await shell('for p in node nodejs npm cc gcc g++ make python3; do command -v $p || true; done')).toBe('');

  const [, ...steps] = readFileSync(packageFile('Dockerfile'), 'utf8').split(/^FROM postgres:.*\n/m);
  await shell(/^RUN --mount=type=bind,target=\/mnt (.*)$/s.exec(steps.join())[1]);
  await shell(`mkdir /etc/direct-backup && echo 'repo = "${REPO}"' >/etc/direct-backup/config.toml`);
  await shell('direct-backup init', 'postgres');
  await shell(`cd /tmp && direct-backup setup ${DATA} --output units`);
  const named = await shell(`grep -rhoE '/usr/[^ "]*direct-backup[^ "]*' /tmp/units | sort -u`);
  expect(named.split('\n')).toEqual([
    '/usr/lib/direct-backup/bin/direct-backup',
    '/usr/lib/direct-backup/node/bin/node',
  ]);
  await shell('cp /tmp/units/*-postgresql.conf /etc/postgresql/15/main/conf.d && pg_ctlcluster 15 main start');
  await sql('CREATE TABLE kept (n serial)');
  await shell(`direct-backup push ${DATA}`, 'postgres');
  await shell('direct-backup restore /var/lib/postgresql/standby --standby', 'postgres');

  await shell(MAKE_NEXT);
  const write = "psql -qc 'INSERT INTO kept DEFAULT VALUES' -c 'SELECT pg_switch_wal()' >/dev/null";
  const archivedCount = async () => Number(await sql('SELECT archived_count FROM pg_stat_archiver'));
  const writing = shell(`until [ -e /tmp/upgraded ]; do ${write}; sleep 0.2; done`, 'postgres');
  const before = await archivedCount();
  await shell('dpkg --install /next.deb && dpkg --install /mnt/*_amd64.deb && dpkg --install /next.deb');
  expect(await archivedCount()).toBeGreaterThan(before);
  await shell('touch /tmp/upgraded');
  await writing;
  expect(await shell('ls /usr/lib/direct-backup/builds')).toBe('next');
  const waiting = () => sql("SELECT count(*) FROM pg_ls_archive_statusdir() WHERE name ~ 'ready'");
  await expect.poll(waiting, { timeout: 120_000, interval: 500 }).toBe('0');

  // The standby's restore_command is from before the upgrade.
  await shell('direct-backup verify && direct-backup restore /var/lib/postgresql/copy', 'postgres');
  for (const [name, port] of Object.entries({ copy: 5433, standby: 5434 })) {
    const dir = `/var/lib/postgresql/${name}`;
    await shell(`/usr/lib/postgresql/15/bin/pg_ctl start -D ${dir} -l ${dir}.log -o '-p ${port}'`, 'postgres');
    await expect.poll(() => sql(ROWS, port), { timeout: 120_000, interval: 500 }).toBe(await sql(ROWS));
  }

  await shell('pg_ctlcluster 15 main stop');
  const listing = `find /etc/direct-backup /etc/postgresql ${REPO} -type f -exec md5sum {} +`;
  const kept = await shell(listing);
  await shell('dpkg --purge direct-backup');
  expect(await shell(listing)).toBe(kept);
  expect(await shell("find /usr -name '*direct-backup*'")).toBe('');
});
