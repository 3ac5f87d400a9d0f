import { appendFile, mkdir, readdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import fc from 'fast-check';
import { beforeAll, expect, test } from 'vitest';
import { parseCommandLine } from '../../../src/cli/options/command-line.js';
import { OPTIONS } from '../../../src/cli/options/options.js';
import { findServerUnit } from '../../../src/operations/setup/cluster.js';
import { flagsOf } from '../../../src/operations/setup/files/flags.js';
import { setup } from '../../../src/operations/setup/setup.js';
import { serviceIn } from '../../../src/postgres/server-service.js';
import { newPath, runProgram } from '../../cli/scenario.js';
import { runCli } from '../../support/cli.js';
import { POSTGRES_VERSIONS } from '../../support/cluster.js';
import { tempDir } from '../../support/temp.js';
import { AWKWARD, argumentsOf, contentOf, execWords, runSetup, stoppedCluster } from './scenario.js';

const repos = ['/backups'];
let dir: string;
beforeAll(async () => {
  dir = await stoppedCluster(AWKWARD);
});

async function configFile(text: string): Promise<string> {
  const path = await newPath('config.toml');
  await writeFile(path, text);
  return path;
}

test.each(['postgresql@17-main', 'patroni'])('the units pass systemd-analyze verify beside %s', async (unit) => {
  const output = await tempDir();
  const { files } = await setup({ dir, repos: [`/${AWKWARD}`], exemptUser: [';', AWKWARD], unit, output });
  await writeFile(join(output, `${unit}.service`), '[Service]\nExecStart=/bin/true\n');
  const units = (await readdir(output)).filter((name) => /\.(service|timer)$/.test(name));
  expect(units).toHaveLength(14);

  const { status, stdout, stderr } = await runProgram(
    'systemd-analyze',
    ['verify', '--man=no', ...units.map((name) => join(output, name))],
    { SYSTEMD_UNIT_PATH: `${output}:` },
  );
  // It exits 0 after a line that it ignores, and it also reports on the host's own units.
  const complaints = `${stdout}${stderr}`.split('\n').filter((line) => /direct-backup|patroni|postgresql@/.test(line));
  expect({ status, complaints }).toEqual({ status: 0, complaints: [] });

  const dropIn = files.at(-1);
  expect(dropIn.path).toMatch(`/etc/systemd/system/${unit}.service.d/direct-backup-`);
  expect(dropIn.content).toContain('\nDelegate=yes\n');
  expect(dropIn.content.includes('EnvironmentFile')).toBe(unit === 'patroni');
  expect(contentOf({ files }, 'backpressure.service').includes('\nUser=root\n')).toBe(unit !== 'patroni');
  for (const hook of [dropIn.content, contentOf({ files }, 'backpressure.service')]) {
    expect(execWords(hook, 'ExecStopPost').slice(3)).toEqual([
      'backpressure',
      dir,
      '--release',
      '--config',
      '/dev/null',
    ]);
  }
});

test('each option goes to the commands that take it, with absolute paths', async () => {
  const cwd = await tempDir();
  const flags =
    '--repo near --key-file my.key --source main --compress-level=-3 --max-read-rate 100M --max-upload-rate 2MiB/s ' +
    '--timeout 90min --keep-daily 7 --baseline 0.5GB/s --tiers 5,10,20 --floor 3% --exempt-user a --exempt-user b ' +
    '--config /dev/null';
  const result = await runSetup([dir, ...flags.split(' ')], { cwd, env: { DIRECT_BACKUP_KEEP_WAL: '2 weeks' } });

  const shared = `--repo ${cwd}/near --key-file ${cwd}/my.key --source main`;
  const lines = ['push', 'prune', 'verify', 'backpressure'].map((command) => argumentsOf(result, command));
  expect(lines.map((words) => words.slice(0, -2).join(' '))).toEqual([
    `push ${dir} ${shared} --checkpoint spread --compress-level=-3 --max-read-rate 100MB/s --max-upload-rate 2MiB/s --timeout 90min`,
    `prune ${shared} --keep-daily 7 --keep-wal 14d`,
    `verify ${shared} --max-read-rate 100MB/s`,
    `backpressure ${dir} --baseline 500MB/s --tiers 5:80%,10:50%,20:20% --floor 3% --exempt-user a --exempt-user b`,
  ]);
  for (const words of lines) expect(parseCommandLine(words, {})).toBeTypeOf('function');
  expect(contentOf(result, 'push.service')).toContain('\nTimeoutStartSec=95min\n');
  expect(contentOf(result, 'postgresql.conf')).toContain(
    `wal-push ${shared} --compress-level=-3 --config /dev/null "%p"`,
  );
  expect(result.warnings).toContainEqual(expect.stringContaining(`needs ${cwd}/my.key`));
});

test("wal-stream gets the archive's repositories and not backpressure's interval, and can be left out", async () => {
  const flags = [dir, ...'--repo /backups --source main --interval 5s --config /dev/null'.split(' ')];
  const result = await runSetup(flags);
  expect(argumentsOf(result, 'wal-stream').join(' ')).toBe(
    `wal-stream ${dir} --repo /backups --source main --config /dev/null`,
  );
  expect(contentOf(result, 'wal-stream.service')).toContain(`\nBefore=${result.unit}\n`);
  expect(contentOf(result, 'wal-stream.service')).not.toMatch(/Weight|Nice/);
  expect(JSON.stringify(result.steps)).toMatch(/enable --now \S+-wal-stream.service/);
  const { files, steps } = await runSetup([...flags, '--no-stream']);
  expect(JSON.stringify([files, steps])).not.toContain('wal-stream');
});

test("an interval above the sections of a configuration file is not wal-stream's", async () => {
  const outcomeWith = async (text: string) =>
    (await runCli(['wal-stream', '/nowhere', '--repo', '/backups', '--config', await configFile(text)])).stderr;
  expect(await outcomeWith('[wal-stream]\ninterval = "2h"\n')).toContain('out of range');
  expect(await outcomeWith('interval = "2h"\n')).toContain('/nowhere');
});

test('sizes, rates and durations are read back exactly', () => {
  const amount = fc.tuple(fc.integer({ min: 1, max: 99_999 }), fc.constantFrom(1, 1000, 1024, 60_000, 2 ** 20));
  const names = fc.constantFrom('maxMemory', 'baseline', 'timeout', 'keepWal');
  fc.assert(
    fc.property(names, amount, (name, [count, unit]) => {
      expect(OPTIONS[name].parse(flagsOf({ [name]: count * unit }, [name])[1])).toBe(count * unit);
    }),
    { seed: 8 },
  );
});

test('told nothing, it says where the backups go and what prune deletes, and prunes only this cluster', async () => {
  const result = await setup({ dir });
  const [, , repo, ...rules] = argumentsOf(result, 'prune');
  expect(repo).toMatch(/\/direct-backup\/repository$/);
  expect(rules.join(' ')).toMatch(/^--source \d+ --keep-monthly 12 --keep-within 35d --keep-wal 35d$/);
  expect(contentOf(result, 'postgresql.conf')).toContain(`wal-push --repo ${repo} `);
  expect(contentOf(result, 'push.service')).toMatch(/--checkpoint spread --timeout 6h\nTimeoutStartSec=365min\n/);
  expect(result.warnings.join('\n')).toMatch(/only a guess.*on this same host.*no --keep rule was given/s);
});

test('what the configuration file says is left to it, and gets no default', async () => {
  const config = await configFile(
    'max-read-rate = "5MB/s"\n[repo.near]\nurl = "near"\nkeep-last = 3\n[repo.far]\nurl = "far"\n' +
      '[push]\ncheckpoint = "fast"\ntimeout = "10h"\nsource = "main"\n[setup]\ninterval = "5s"\n',
  );
  const result = await runSetup([dir, '--config', config]);
  expect(argumentsOf(result, 'push')).toEqual(['push', dir, '--config', config]);
  expect(contentOf(result, 'push.service')).toContain('\nTimeoutStartSec=605min\n');
  expect(argumentsOf(result, 'prune')).toEqual(['prune', '--source', 'main', '--config', config]);
  expect(argumentsOf(result, 'backpressure')).toEqual(['backpressure', dir, '--interval', '5s', '--config', config]);
  expect(contentOf(result, 'postgresql.conf')).toContain(`wal-push --source main --config ${config} "%p"`);
  expect(result.warnings).toContain('the repository far has no keep rule, so prune deletes no backup there');

  const named = await runSetup([dir, '--config', config, '--repo', 'near']);
  expect(argumentsOf(named, 'prune')).toEqual(['prune', '--repo', 'near', '--source', 'main', '--config', config]);
});

test('a repository that the configuration gives only to push gets the WAL too', async () => {
  const result = await runSetup([dir, '--config', await configFile('[push]\nrepo = "/backups"\n')]);
  expect(contentOf(result, 'postgresql.conf')).toContain('wal-push --repo /backups --config');
});

test('secrets are named and never shown, while the endpoint is carried over', async () => {
  const env = {
    AWS_ACCESS_KEY_ID: 'hunter2',
    AWS_SECRET_ACCESS_KEY: 'hunter2',
    AWS_ENDPOINT_URL: 'http://127.0.0.1:9',
    AWS_EC2_METADATA_DISABLED: 'true',
    DIRECT_BACKUP_PASSPHRASE: 'hunter2',
    PGPASSWORD: 'hunter2',
  };
  const args = ['setup', dir, '--repo', 's3://bucket/main', '--unit', 'postgresql@17-main'];
  const { status, stdout, stderr } = await runCli(args, { env });
  expect(status).toBe(0);
  expect(stdout + stderr).not.toContain('hunter2');
  expect(stdout).toMatch(/^archive_command = .* AWS_ENDPOINT_URL=http:\/\/127.0.0.1:9 /m);
  expect(stdout).toMatch(/Put AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, DIRECT_BACKUP_PASSPHRASE into\s+\/etc\//);
  expect(stdout).toMatch(/Put PGPASSWORD into\s+\/etc\/\S+-login.env/);
  expect(stdout).toContain('Debian gives the server only the variables in');
});

test.each([
  [{ repos: ['/two\nlines'] }, /line break/],
  [{ exemptUser: ['a\rb'] }, /line break/],
  [{ dbname: 'user=me password=secret' }, /holds a password/],
  [{ repos: ['s3://key:secret@bucket'] }, /holds credentials/],
  [{ unit: '../ssh' }, /not the name of a systemd service/],
  [{ unit: 'postgresql.target' }, /not the name of a systemd service/],
  [{ compressLevel: 99 }, /compression level/],
  [{ interval: '2h' }, /interval/],
  [{ keepWithin: '3m' }, /minutes or months/],
])('%j is refused', async (options, message) => {
  await expect(setup({ dir, repos, ...options })).rejects.toMatchObject({
    code: 'USAGE',
    message: expect.stringMatching(message),
  });
});

test('a directory that is no cluster is refused', async () => {
  await expect(setup({ dir: await tempDir(), repos })).rejects.toThrow(/not a PostgreSQL data directory/);
});

test('clones in directories of one name share no unit, and each version gets only settings that it knows', async () => {
  const version = POSTGRES_VERSIONS[0];
  const [one, other] = await Promise.all(
    [1, 2].map(async () => setup({ dir: await stoppedCluster('data', version), repos })),
  );
  expect(new Set([...one.files, ...other.files].map(({ path }) => path)).size).toBe(one.files.length * 2);
  expect(contentOf(one, 'postgresql.conf').includes('summarize_wal')).toBe(version >= 17);
});

test('it warns of settings that it replaces or that would override its own', async () => {
  const used = await stoppedCluster();
  await appendFile(join(used, 'postgresql.conf'), 'wal_level = minimal\narchive_mode = always\n');
  await appendFile(join(used, 'postgresql.auto.conf'), "archive_command = 'other-tool %p'\n");
  const result = await setup({ dir: used, repos });
  expect(result.warnings.join('\n')).toMatch(
    /REPLACE the present way.*from always to on.*ALTER SYSTEM RESET archive_command/s,
  );
  expect(contentOf(result, 'postgresql.conf')).toContain("\nwal_level = 'replica'\n");
});

test.each([
  ['0::/system.slice/system-postgresql.slice/postgresql@17-main.service', 'postgresql@17-main.service'],
  ['0::/system.slice/patroni.service/direct-backup-throttled', 'patroni.service'],
  ['2:cpu:/\n1:name=systemd:/system.slice/patroni.service\n0::/', 'patroni.service'],
  ['0::/user.slice/user-26.slice/user@26.service/app.slice/postgres.service', null],
  ['0::/user.slice/user-0.slice/session-3.scope', null],
  ['0::/', null],
])('the service in %j is %s', (memberships, service) => {
  expect(serviceIn(memberships)).toBe(service);
});

test("a stopped cluster in Debian's layout has Debian's unit", async () => {
  const unit = await findServerUnit({ dir, debianName: '17-main' }, expect.unreachable);
  expect(unit).toEqual({ name: 'postgresql@17-main.service', kind: 'debian' });
});

test('--output replaces its own files, and writes nothing once one was edited', async () => {
  const output = await newPath('units');
  await setup({ dir, repos, output });
  const { files } = await setup({ dir, repos: ['/second'], output });
  const read = () => Promise.all(files.map(({ name }) => readFile(join(output, name), 'utf8')));
  expect(await read()).toEqual(files.map(({ content }) => content));

  await appendFile(join(output, files.at(-1).name), 'Nice=1\n');
  const before = await read();
  await expect(setup({ dir, repos: ['/third'], output })).rejects.toMatchObject({ code: 'TARGET_NOT_EMPTY' });
  expect(await read()).toEqual(before);
});

test('--output follows no link out of its directory', async () => {
  const [output, elsewhere] = [await newPath('units'), await tempDir()];
  await mkdir(output);
  await symlink(elsewhere, join(output, 'db.service.d'));
  await expect(setup({ dir, repos, unit: 'db', output })).rejects.toMatchObject({ code: 'TARGET_NOT_EMPTY' });
  expect(await readdir(elsewhere)).toEqual([]);
});
