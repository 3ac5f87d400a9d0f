import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { delimiter, dirname, join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { fetchNode } from '../../scripts/packaging/runtime.js';
import { X64 } from '../../scripts/packaging/toolchain.js';
import { cleanUpLater } from '../support/cleanup.js';
import type { Cluster } from '../support/cluster.js';
import { outcomeOf } from '../support/servers/processes.js';
import { findOnPath, postgresProgram } from '../support/servers/tools.js';
import { tempDir } from '../support/temp.js';
import { CHECKOUT, expectSameRows, packageFile, run, stockedCluster } from './packages.js';

const CONSUMER = `import { type VerifyResult, verify } from 'direct-backup';

const result: VerifyResult = await verify({ repo: process.argv[2] });
console.log(result.ok, result.backups.length);
// @ts-expect-error Without the declarations, anything would do here.
export const wrong: string = result.ok;
`;

let cluster: Cluster;
let gitUrl: string;
/** A host with a compiler that reaches a registry and nothing else. */
let builder: NodeJS.ProcessEnv;
const npms: Record<number, string[]> = {};

beforeAll(async () => {
  cluster = await stockedCluster();
  const scratch = await tempDir();
  // npm 12 needs a newer Node.js than we do.
  const node = join((await fetchNode(X64, scratch)).dir, 'bin/node');
  for (const major of [11, 12]) {
    const prefix = join(scratch, `npm-${major}`);
    await run(['npm', 'install', '--prefix', prefix, '--ignore-scripts', '--no-audit', `npm@${major}`]);
    npms[major] = [node, join(prefix, 'node_modules/npm/bin/npm-cli.js')];
  }

  // The files as they are now, committed or not.
  const gitDir = join(scratch, 'direct-backup.git');
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@localhost', '-c', 'commit.gpgSign=false'];
  await run(['git', 'init', '--bare', gitDir]);
  for (const args of [
    ['add', '.'],
    ['commit', '--message=Snapshot'],
  ])
    await run(['git', `--git-dir=${gitDir}`, '--work-tree=.', ...author, ...args], { cwd: CHECKOUT });
  gitUrl = `git+file://${gitDir}`;

  const noBinaries = createServer((request) => request.socket.destroy());
  await once(noBinaries.listen(0, '127.0.0.1'), 'listening');
  cleanUpLater(async () => void noBinaries.close());
  const nodeDir = dirname(dirname(process.execPath));
  // npm run puts the checkout's own programs on PATH, and a user has none of them.
  const path = process.env.PATH.split(delimiter).filter((dir) => !dir.endsWith('node_modules/.bin'));
  builder = {
    ...process.env,
    PATH: ['/usr/lib/ccache', ...path].join(delimiter),
    npm_config_prefer_offline: 'true',
    npm_config_loglevel: 'error',
    npm_config_zstd_napi_binary_host: `http://127.0.0.1:${noBinaries.address().port}`,
    ...(existsSync(join(nodeDir, 'include/node/common.gypi')) && { npm_config_nodedir: nodeDir }),
  };
});

/** Returns the repository. */
async function expectWorking(command: string, env: NodeJS.ProcessEnv): Promise<string> {
  const [repo, dir] = [join(await tempDir(), 'repository'), join(await tempDir(), 'restored')];
  const bin = dirname(postgresProgram(cluster.version, 'postgres'));
  await run([command, 'push', cluster.dir, '--repo', repo, '--dbname', cluster.conninfo], { env });
  await run([command, 'restore', dir, '--repo', repo, '--pg-bin', bin], { env });
  await expectSameRows(dir, cluster);
  return repo;
}

async function newProject(): Promise<string> {
  const dir = await tempDir();
  writeFileSync(join(dir, 'package.json'), '{ "private": true, "type": "module" }');
  return dir;
}

async function expectLibrary(cwd: string, repo: string): Promise<void> {
  writeFileSync(join(cwd, 'consumer.ts'), CONSUMER);
  // Node's types, and not those of any other package.
  mkdirSync(join(cwd, 'types'));
  symlinkSync(join(CHECKOUT, 'node_modules/@types/node'), join(cwd, 'types/node'));
  const strictly = [
    '--strict',
    '--module',
    'nodenext',
    '--target',
    'es2023',
    '--typeRoots',
    'types',
    '--types',
    'node',
  ];
  await run([join(CHECKOUT, 'node_modules/.bin/tsc'), ...strictly, 'consumer.ts'], { cwd });
  expect(await run([process.execPath, 'consumer.js', repo], { cwd })).toBe('true 1\n');
}

test.each([11, 12])('npm %i installs the tarball with no compiler and no registry', async (major) => {
  const [PATH, prefix, cwd] = [await tempDir(), await tempDir(), await newProject()];
  for (const program of ['node', 'readlink']) symlinkSync(findOnPath(program), join(PATH, program));
  const env = { ...process.env, PATH };
  const install = [...npms[major], 'install', '--offline', '--cache', await tempDir(), packageFile('.tgz')];
  await run([...install, '--global', '--prefix', prefix], { env });
  const repo = await expectWorking(join(prefix, 'bin/direct-backup'), env);
  await run(install, { cwd, env });
  await expectLibrary(cwd, repo);
});

test('npm 11 builds a git URL for a project, and names the option that a global install needs', async () => {
  const cwd = await newProject();
  await run([...npms[11], 'install', gitUrl], { cwd, env: builder });
  await expectLibrary(cwd, await expectWorking(join(cwd, 'node_modules/.bin/direct-backup'), builder));

  const env = { ...builder, npm_config_prefix: await tempDir() };
  await expectHintWorks(11, await run([...npms[11], 'install', '--global', gitUrl], { env }).catch(String), env);
});

test('where npm 12 ran no script for a git URL, the command says how to build it', async () => {
  const env = { ...builder, npm_config_prefix: await tempDir(), npm_config_ignore_scripts: 'true' };
  await run([...npms[12], 'install', '--global', '--allow-git=all', gitUrl], { env });
  const { status, stderr } = await outcomeOf(spawn(join(env.npm_config_prefix, 'bin/direct-backup'), ['--version']));
  expect(status).toBe(1);
  await expectHintWorks(12, stderr, env);
});

async function expectHintWorks(major: number, error: string, env: NodeJS.ProcessEnv): Promise<void> {
  const hint = /(?<=npm )install --global .* URL$/m;
  expect(error).toMatch(hint);
  await run([...npms[major], ...hint.exec(error)[0].replace(/URL$/, gitUrl).split(' ')], { env });
  await expectWorking(join(env.npm_config_prefix, 'bin/direct-backup'), builder);
}
