import { describe, expect, test } from 'vitest';
import { shellWord } from '../../../../src/common/text.js';
import { LAUNCHER_PATH } from '../../../support/cli.js';
import { s3Bucket } from '../../../support/s3.js';
import type { Outcome } from '../../../support/servers/processes.js';
import { CAN_INSTALL, CONFIG, DIR, debianHost, installLine, PREFIX, STAND_IN, UNITS, VERSION } from './host.js';

const CLI = shellWord(LAUNCHER_PATH);

function resultOf({ status, stdout, stderr }: Outcome) {
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

describe.runIf(CAN_INSTALL)('setup --install', { timeout: 300_000 }, () => {
  test('takes secrets to the jobs and the server, leaves the restart to the user, and is finished by repeating', async () => {
    const [host, bucket] = await Promise.all([debianHost(), s3Bucket()]);
    await host.pgCtl('start');
    await host.sql("CREATE TABLE t AS SELECT 'before' AS word");
    await host.sh(`echo "TZ = 'UTC'" >>${CONFIG}/environment`);
    const store = { AWS_ENDPOINT_URL: bucket.endpoint, AWS_REGION: bucket.region, AWS_EC2_METADATA_DISABLED: 'true' };
    const secrets = {
      AWS_ACCESS_KEY_ID: bucket.accessKeyId,
      AWS_SECRET_ACCESS_KEY: bucket.secretAccessKey,
      DIRECT_BACKUP_PASSPHRASE: `hunter2 it's "a" $HOME \\n ''`,
      PGPASSWORD: 'hunter2',
    };
    const all = { ...store, ...secrets };
    const flags = `--repo ${shellWord(bucket.url)} --keep-last 5 --yes --json`;
    const started = await host.sql('SELECT pg_postmaster_start_time()');

    const temporary = await host.install(flags, { ...all, AWS_SESSION_TOKEN: 'hunter2' });
    expect(temporary.stderr).toMatch(/are temporary.*nothing was changed/s);

    await host.sh(`touch ${STAND_IN}/fail-daemon-reload`);
    const broken = await host.install(flags, all);
    expect(broken.status).toBe(1);
    expect(broken.stderr).toMatch(/daemon-reload failed.*the same command does what is left/s);
    expect(broken.stderr).toContain('AWS_SECRET_ACCESS_KEY');
    expect(broken.stdout + broken.stderr).not.toMatch(new RegExp(`hunter2|${bucket.secretAccessKey}`));
    const files = `/etc/direct-backup /etc/direct-backup/* ${CONFIG}/environment ${CONFIG}/direct-backup.conf`;
    expect((await host.sh(`stat -c '%a %U' ${files}`)).split('\n')).toEqual([
      ...['755 root', '600 root', '600 root'],
      ...['600 postgres', '644 postgres'],
    ]);
    const forServer = await host.sh(`cat ${CONFIG}/environment /etc/direct-backup/${PREFIX}.env`);
    expect(forServer).toContain("TZ = 'UTC'");
    expect(forServer).not.toContain('PGPASSWORD');

    // From here on the secrets come from the files.
    await host.sh(`rm ${STAND_IN}/fail-daemon-reload`);
    const waiting = resultOf(await host.install(flags, store));
    expect(waiting.steps.map(({ text }) => text)).toEqual([
      'Have systemd read its units again',
      'Take the first backup',
      'Start the wal-stream service',
      'Start the timers',
    ]);
    expect(waiting.pending).toEqual([expect.stringMatching(/NOT ARCHIVED YET.*archive_mode and the secrets/)]);
    expect(await host.sql('SELECT pg_postmaster_start_time()')).toBe(started);
    expect(await host.sh(`ls ${UNITS}*`)).not.toContain('backpressure');

    // WAL that is gone before the restart parts that backup from the archive.
    for (const command of ["INSERT INTO t VALUES ('between')", 'SELECT pg_switch_wal()', 'CHECKPOINT']) {
      await host.sql(command);
    }
    await host.pgCtl('restart');
    const finished = resultOf(await host.install(flags, store));
    expect(finished).toMatchObject({
      pending: [],
      facts: ['WAL archiving works.', expect.stringMatching(/last backup/)],
    });
    expect(finished.facts[1]).not.toBe(waiting.facts[0]);

    await host.sql("INSERT INTO t VALUES ('after')");
    const before = await host.snapshot();
    expect(resultOf(await host.install(flags, store))).toMatchObject({ changed: false, facts: finished.facts });
    expect(await host.snapshot()).toBe(before);

    await host.sh(`${CLI} restore /srv/copy --repo ${shellWord(bucket.url)}`, all);
    const single = `runuser -u postgres -- /usr/lib/postgresql/${VERSION}/bin/postgres --single -D /srv/copy postgres`;
    expect(await host.sh(`echo "SELECT string_agg(word, ' ') FROM t" | ${single}`)).toContain('"before between after"');
  });

  test('changes nothing without leave, and refuses what would not work or is not its own', async () => {
    const host = await debianHost();
    const flags = '--repo /srv/repo --keep-last 5';
    const refuses = async (outcome: () => Promise<Outcome>, message: RegExp): Promise<void> => {
      const before = await host.snapshot();
      const { status, stdout, stderr } = await outcome();
      expect(stdout + stderr).toMatch(message);
      expect(stdout + stderr).not.toContain('hunter2');
      expect(status).not.toBe(0);
      expect(await host.snapshot()).toBe(before);
    };
    const refusesAfter = async (change: string, undo: string, message: RegExp): Promise<void> => {
      await host.sh(change);
      await refuses(() => host.install(`${flags} --yes`), message);
      await host.sh(undo);
    };
    const onTerminal = (answer: string) =>
      host.attempt(`echo ${answer} | script -qec ${shellWord(installLine(flags))} /dev/null`);

    await refuses(() => host.install(flags), /Create the repository \/srv\/repo.*no terminal.*--yes/s);
    await refuses(() => onTerminal('n'), /Go ahead\?.*nothing was changed/s);
    await refuses(() => host.attempt(`runuser -u postgres -- ${installLine(flags)}`), /needs root/);
    await refuses(() => host.install(`${flags} --yes --key-file /srv/key`), /key file \/srv\/key does not exist/);
    await refuses(() => host.install('--repo /srv/unmounted/repo --yes'), /\/srv\/unmounted/);
    await refuses(() => host.install(`${flags} --yes --baseline 1GB/s`), /add --backpressure/);
    await refuses(() => host.install(`${flags} --yes --patroni --restart`), /failover/);
    await refusesAfter('rmdir /run/systemd/system', 'mkdir /run/systemd/system', /needs systemd.*by hand/s);
    await refusesAfter(`touch ${DIR}/patroni.dynamic.json`, `rm ${DIR}/patroni.dynamic.json`, /add --patroni/);
    const auto = `${DIR}/postgresql.auto.conf`;
    await refusesAfter(`echo 'archive_mode = off' >${auto}`, `: >${auto}`, /ALTER SYSTEM RESET archive_mode/);
    const other = `${CONFIG}/conf.d/other.conf`;
    await refusesAfter(`echo "archive_command = 'other hunter2 %p'" >${other}`, `rm ${other}`, /no more WAL.*--force/s);

    const untouched = await host.snapshot();
    expect((await host.install(`${flags} --dry-run`)).stdout).toMatch(/archive_mode = 'on'.*Nothing was changed/s);
    expect(await host.snapshot()).toBe(untouched);
    expect((await onTerminal('y')).stdout).toMatch(/NOT FINISHED.*Start the server/s);
    expect(await host.sh('stat -c %U /srv/repo /srv/repo/direct-backup.json')).toBe('postgres\npostgres');

    await refuses(() => host.install('--yes'), /was set up with --repo, --keep-last/);
    await refusesAfter('mv /srv/repo /srv/away', 'mv /srv/away /srv/repo', /volume is mounted/);
    const main = `${CONFIG}/postgresql.conf`;
    await refusesAfter(`echo "archive_command = 'other %p'" >>${main}`, `sed -i '$d' ${main}`, /after the include/);
    await host.sh(`echo Nice=5 >>${UNITS}-prune.service`);
    await refuses(() => host.install('--repo /srv/repo --keep-last 6 --yes'), /prune.service has to change.*--force/s);
  });

  test("keeps the administrator's choices through repeats, and starts a stopped server when told to", async () => {
    const host = await debianHost();
    await host.sh('openssl rand -hex 32 | install -m 600 -o postgres /dev/stdin /srv/key; mkdir /srv/repo');
    const install = async (more: string) =>
      resultOf(await host.install(`--repo /srv/repo --key-file /srv/key --yes --json ${more}`));
    const first = await install('--keep-last 5 --restart --backpressure');
    expect(first).toMatchObject({ pending: [], facts: ['WAL archiving works.', expect.stringMatching(/last backup/)] });

    await host.sh(
      `echo Nice=5 >>${UNITS}-prune.service; systemctl daemon-reload; systemctl disable ${PREFIX}-drill.timer`,
    );
    const before = await host.snapshot();
    const repeat = await install('--keep-last 5 --restart');
    expect(repeat).toMatchObject({ changed: false, facts: first.facts });
    expect(repeat.warnings.join('\n')).toMatch(/prune.service was edited.*drill.timer is disabled/s);
    expect(await host.snapshot()).toBe(before);
    expect(before).toContain(`${UNITS}-backpressure.service`);
    expect(before).toContain(`restart ${PREFIX}-wal-stream.service`);

    await host.sh(`systemctl start ${PREFIX}-push.service`);
    const changed = await install('--keep-last 1 --compress-level 1 --no-backpressure --no-stream --force');
    expect(changed.steps.map(({ text }) => text)).toContain("Reload the server's settings");
    expect(changed.warnings).toContainEqual(expect.stringContaining('prune timer will delete 1 of the backups'));
    expect(await host.sql('SHOW archive_command')).toContain('--compress-level 1');
    expect(await host.sh(`tail -n 1 ${UNITS}-prune.service.*.bak`)).toBe('Nice=5');
    expect(await host.sh("find /etc/systemd/system -name '*backpressure*' -o -name '*.conf'")).toBe('');

    expect(changed.steps.flatMap(({ details }) => details)).toContainEqual(expect.stringContaining('on purpose'));

    await host.sql("ALTER SYSTEM SET archive_command = 'false wal-push'");
    await host.sql('SELECT pg_reload_conf()');
    const failing = await host.install('--repo /srv/repo --key-file /srv/key --keep-last 1 --compress-level 1 --yes');
    expect(failing).toMatchObject({ status: 1, stderr: expect.stringContaining('archiving does not work') });
    expect(await host.sh("find /etc/systemd/system -name '*wal-stream*'")).toBe('');
  });

  test('gives a restored cluster its timers on a new host, with the options of the old one', async () => {
    const host = await debianHost();
    const flags = '--repo /srv/repo --source shop --if-role prefer-standby --keep-last 5 --restart --yes --json';
    await host.sh(`sed -i /replication/d ${CONFIG}/pg_hba.conf`);
    expect(resultOf(await host.install(flags)).warnings).toContainEqual(
      expect.stringMatching(/wal-stream cannot work yet.*pg_hba.conf/),
    );
    await host.pgCtl('stop');
    await host.sh(`rm -r ${DIR} ${CONFIG} ${UNITS}* ${STAND_IN}/*.timer; ${CLI} restore ${DIR} --repo /srv/repo`);
    expect((await host.install(flags)).stderr).toMatch(/sealed copy.*adopt/s);

    await host.sh(`${CLI} adopt ${DIR}`);
    await host.pgCtl('start');
    expect((await host.install('--repo /srv/repo --yes')).stderr).toMatch(/was set up with --if-role, --keep-last/);
    const again = resultOf(await host.install(flags));
    expect(again).toMatchObject({ pending: [], facts: ['WAL archiving works.', expect.stringMatching(/last backup/)] });
    expect(again.steps.map(({ text }) => text).join('\n')).not.toMatch(/RESTART|settings/);
    expect(await host.sh(`ls ${STAND_IN}/*.timer | wc -l`)).toBe('5');
  });

  test('on a standby it backs up, and says that archiving cannot be checked; on a new Patroni node it only prepares', async () => {
    const host = await debianHost();
    await host.sh(`runuser -u postgres -- touch ${DIR}/standby.signal`);
    await host.pgCtl('start');
    const flags = '--repo /srv/repo --keep-last 5 --yes --json';
    const waiting = resultOf(await host.install(flags));
    expect(waiting.facts).toEqual([expect.stringMatching(/last backup/)]);
    expect(resultOf(await host.install(flags)).pending).toEqual([expect.stringContaining('needs a restart')]);
    await host.pgCtl('restart');
    expect(resultOf(await host.install(flags))).toMatchObject({
      pending: [],
      facts: [expect.stringContaining('not checked: this is a standby'), ...waiting.facts],
    });

    const node = resultOf(await host.attempt(`${CLI} setup /srv/node --install --patroni ${flags}`));
    expect(node.pending).toEqual([
      expect.stringContaining('-patroni.yml into'),
      expect.stringContaining('Start Patroni'),
    ]);
    expect(await host.sh('cat /etc/direct-backup/*-patroni.yml')).toContain('archive_command');
    expect(await host.sh('cat /etc/systemd/system/patroni.service.d/*')).toContain('EnvironmentFile=');
  });
});
