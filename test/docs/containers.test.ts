import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, describe, expect, inject, test, vi } from 'vitest';
import { parse } from 'yaml';
import { cleanUpLater } from '../support/cleanup.js';
import { DEFAULT_VERSION } from '../support/cluster.js';
import { s3Bucket } from '../support/s3.js';
import { copyDataDirectory } from '../support/servers/data-directory.js';
import { S3_ACCESS } from '../support/servers/environment.js';
import { freePort } from '../support/servers/processes.js';
import { postgresProgram } from '../support/servers/tools.js';
import { tempDir } from '../support/temp.js';
import { commandsOf, readPage } from './markdown.js';
import { CAN_RUN_PODS, type Container, newPod, type Pod, type PodSpec } from './pod.js';

const PAGE = readPage('docs/containers.md');
const PATIENCE = { timeout: 60_000, interval: 20 };
const PASSWORD = 'hunter2';
/** With and without a line end. */
const SECRET = {
  key: '0123456789abcdef'.repeat(4),
  credentials: `[default]\naws_access_key_id = ${S3_ACCESS.accessKeyId}\naws_secret_access_key = ${S3_ACCESS.secretAccessKey}`,
  password: `${PASSWORD}\n`,
  pgpass: `*:*:*:postgres:${PASSWORD}\n`,
  'config.toml': 'key-file = "key"\n',
};
/** As the official image's, but with a cluster that `initdb` made earlier. */
const ENTRYPOINT = `[ -s $PGDATA/PG_VERSION ] || cp -r /pg/initdb $PGDATA
chmod 00700 $PGDATA
exec "$@" -h 127.0.0.1 -k /var/run/postgresql -c fsync=off`;

describe.skipIf(!CAN_RUN_PODS && !process.env.CI)("the page's StatefulSet", () => {
  let manifest: string;
  let port: number;
  let volume: string;
  let pod: Pod;
  let server: ReturnType<Pod['start']>;

  const specOf = (text: string): PodSpec => parse(text, { version: '1.1' }).spec.template.spec;
  async function podOn(data: string, text = manifest) {
    const bin = dirname(postgresProgram(DEFAULT_VERSION, 'postgres'));
    const env = { AWS_EC2_METADATA_DISABLED: 'true', PGPORT: String(port), DIRECT_BACKUP_PACE: 'off' };
    const image = { bin, env, entrypoint: ENTRYPOINT };
    const made = newPod(specOf(text), {
      dir: await tempDir(),
      host: 'db-0',
      claims: { data },
      secrets: { db: SECRET },
      image,
    });
    cleanUpLater(made.lose);
    return made;
  }
  async function startServer(on: Pod) {
    const started = on.start('postgres');
    await vi.waitFor(() => expect(started.log()).toContain('ready to accept connections'), PATIENCE);
    return started;
  }

  beforeAll(async () => {
    manifest = /```yaml\n(.*?)```/s.exec(PAGE)[1].replace('s3://backups/main', (await s3Bucket()).url);
    [port, volume] = [await freePort(), await newVolume()];
    const template = join(volume, 'initdb');
    mkdirSync(template);
    const kind = { version: DEFAULT_VERSION, templates: true, initdbArgs: ['--wal-segsize=1'] };
    await copyDataDirectory(template, kind, inject('scratch'));
    writeFileSync(join(template, 'pg_hba.conf'), 'local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n');
    execFileSync('chown', ['-R', 'root', template]);

    pod = await podOn(volume, manifest.replace('value: "no"', 'value: "yes"'));
    expect(await run(pod, 'restore')).toMatch(/^Created the encrypted repository \S+$/);
    server = await startServer(pod);
    await sql(pod, `SET password_encryption = 'scram-sha-256'; ALTER ROLE postgres PASSWORD '${PASSWORD}'`);
    await sql(pod, 'ALTER DATABASE template0 IS_TEMPLATE false');
    await sql(pod, 'DROP DATABASE template0');
    await sql(pod, 'CREATE TABLE orders AS SELECT 1 AS id');
  });

  test('backs up from its sidecar, which stops on SIGTERM', async () => {
    const sidecar = pod.start('backup');
    await vi.waitFor(() => expect(sidecar.log()).toContain('no damage found'), PATIENCE);
    await sidecar.kill('SIGTERM');
    expect(sidecar.log()).toMatch(/\(full\).*in the archive.*encrypted +yes/s);
    expect(sidecar.log()).not.toMatch(/warning|error/);
  });

  test("answers the page's commands, and a drill removes what a killed one left", async () => {
    const commands = commandsOf(PAGE).flatMap(
      ({ text }) => /^kubectl exec db-0 -c backup -- (.*)/.exec(text)?.[1] ?? [],
    );
    const drills = () => readdirSync(pod.volumes.tmp).filter((name) => name.includes('drill'));
    const killed = pod.start('backup', shell(`exec ${commands.at(-1)}`));
    await vi.waitFor(() => expect(readdirSync(join(pod.volumes.tmp, drills()[0]))).toContain('data'), PATIENCE);
    await killed.kill();

    expect(await run(pod, 'backup', shell(commands.join('\n')))).toMatch(/Healthy.*0 problems.*passed/s);
    expect(drills()).toEqual([]);
  });

  test('backs up over TCP from another path, with no home and nowhere to write', async () => {
    const volumeMounts = [
      { name: 'data', mountPath: '/mnt/pg', readOnly: true },
      { name: 'secrets', mountPath: '/secrets', readOnly: true },
    ];
    const bare = (command: string, status = 0) => {
      const start =
        'unset HOME XDG_STATE_HOME DIRECT_BACKUP_KEY_FILE; export DIRECT_BACKUP_CONFIG=/secrets/config.toml';
      return run(pod, 'backup', { ...shell(`${start}; ${command}`), volumeMounts }, status);
    };
    await sql(pod, 'INSERT INTO orders VALUES (2)');
    expect(await bare('exec direct-backup push /mnt/pg/data', 1)).toContain('if it runs in a container');
    expect(await bare('PGHOST=127.0.0.1 PGPASSFILE=/secrets/pgpass exec direct-backup push /mnt/pg/data')).toMatch(
      /\(incremental\).*set XDG_STATE_HOME/s,
    );
    expect(await bare('exec direct-backup export >/dev/null', 1)).toContain('set TMPDIR');
  });

  test('restores neither over the running server nor into the top of a volume', async () => {
    expect(await run(pod, 'restore', shell('exec direct-backup restore $PGDATA --delta'), 1)).toMatch(
      /a server may be running.*not to be seen from here/s,
    );
    const empty = await newVolume();
    expect(await run(await podOn(empty), 'restore', shell('exec direct-backup restore /pg'), 1)).toContain(
      'such as /pg/data',
    );
    expect(readdirSync(empty)).toEqual(['lost+found']);
  });

  test('comes back on an empty volume after a killed restore, and keeps its rows through a restart', async () => {
    await sql(pod, 'INSERT INTO orders VALUES (3)');
    await server.kill('SIGINT');
    const fresh = await newVolume();
    const openShift = manifest.replace('runAsGroup: 10001', 'runAsGroup: 0');
    const killed = (await podOn(fresh, openShift)).start('restore');
    await vi.waitFor(() => expect(existsSync(join(fresh, 'data/postmaster.pid'))).toBe(true), {
      ...PATIENCE,
      interval: 5,
    });
    await killed.kill();

    const second = await podOn(fresh, openShift);
    const nearlyStale = new Date(Date.now() - 59_000);
    utimesSync(join(fresh, 'data/direct-backup.unfinished'), nearlyStale, nearlyStale);
    expect(await run(second, 'restore')).toContain('Recovered');
    await startServer(second);
    await sql(second, 'INSERT INTO orders VALUES (4)');
    await second.lose();

    const third = await podOn(fresh, openShift);
    expect(await run(third, 'restore')).toBe('');
    await startServer(third);
    expect(await sql(third, "SELECT string_agg(id::text, ',' ORDER BY id) FROM orders")).toBe('1,2,3,4');
    await sql(third, 'SELECT pg_switch_wal()');
    const hasArchived = "SELECT last_archived_wal LIKE '00000002%' FROM pg_stat_archiver";
    await vi.waitFor(async () => expect(await sql(third, hasArchived)).toBe('t'), PATIENCE);
  });
});

async function newVolume() {
  const dir = await tempDir();
  mkdirSync(join(dir, 'lost+found'), { mode: 0o700 });
  return dir;
}

function shell(command: string): Partial<Container> {
  return { command: ['sh', '-ec', command] };
}

async function run(pod: Pod, container: string, changes: Partial<Container> = {}, status = 0) {
  const { stdout, stderr, ...outcome } = await pod.start(container, changes).ended;
  const output = (stdout + stderr).trim();
  expect(outcome.status, output).toBe(status);
  for (const secret of [SECRET.key, PASSWORD, S3_ACCESS.secretAccessKey]) expect(output).not.toContain(secret);
  return output;
}

function sql(pod: Pod, text: string) {
  return run(pod, 'backup', { command: ['psql', '-h', '/var/run/postgresql', '-U', 'postgres', '-qAtc', text] });
}
