import assert from 'node:assert';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { availableParallelism } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { initDataDirectory } from '../test/support/servers/data-directory.js';
import { PostgresServer } from '../test/support/servers/postgres-server.js';
import { successOf } from '../test/support/servers/processes.js';
import { makeOwnedScratch } from '../test/support/servers/scratch.js';
import { defaultVersion } from '../test/support/servers/tools.js';
import { checkoutPath } from './checkout.js';
import { ensurePostgres, ensurePrograms } from './install.js';
import { enterScratch, runScript } from './run-script.js';

const CCACHE_COMPILERS = '/usr/lib/ccache';
const CONTENTS = 'SELECT count(*), sum(hashtext(kept::text)) FROM kept';
const CONSUMER = `import { type VerifyResult, verify } from 'direct-backup';

const result: VerifyResult = await verify({ repo: process.argv[2] });
console.log(result.ok, result.backups.length);
// @ts-expect-error Without the declarations, anything would do here.
export const wrong: string = result.ok;
`;

await runScript(async () => {
  ensurePostgres();
  ensurePrograms(['git']);
  const scratch = await enterScratch('direct-backup-package');
  await setUpInstalls();
  const dir = await makeOwnedScratch('cluster', scratch);
  await initDataDirectory(dir, { version: defaultVersion() });
  const original = await PostgresServer.start(dir, { scratch });
  await original.sql('CREATE TABLE kept AS SELECT n, md5(n::text) FROM generate_series(1, 10000) n');
  process.env.PGUSER = original.user;

  // Both run to their end, so that no compiler is left writing into the scratch directory.
  const outcomes = await Promise.allSettled(
    Object.entries({ tarball: packTarball, git: commitSnapshot }).map(async ([name, publish]) => {
      const project = join(scratch, name);
      await mkdir(project);
      await writeFile(join(project, 'package.json'), '{ "private": true, "type": "module" }');
      await run(project, 'npm', ['install', '--prefer-offline', await publish(scratch)]);
      await useInstalled(project, dir, original, scratch);
      console.log(`Installed from ${name}, it backs up and restores (${Math.round(process.uptime())} s)`);
    }),
  );
  await original.remove();
  const failures = outcomes.flatMap((outcome) => (outcome.status === 'rejected' ? [String(outcome.reason)] : []));
  if (failures.length > 0) throw new Error(failures.join('\n'));
});

/** A machine that reaches a registry and nothing else, with every core and ccache to save time. */
async function setUpInstalls(): Promise<void> {
  const noBinaries = createServer((request) => request.socket.destroy()).unref();
  await once(noBinaries.listen(0, '127.0.0.1'), 'listening');
  process.env.npm_config_zstd_napi_binary_host = `http://127.0.0.1:${(noBinaries.address() as AddressInfo).port}`;
  const nodeDir = dirname(dirname(process.execPath));
  if (existsSync(join(nodeDir, 'include/node/common.gypi'))) process.env.npm_config_nodedir = nodeDir;
  process.env.JOBS = String(availableParallelism());
  // npm run puts the checkout's own programs on PATH, and a user has none of them.
  const path = String(process.env.PATH).split(delimiter);
  process.env.PATH = [CCACHE_COMPILERS, ...path.filter((dir) => !dir.endsWith('node_modules/.bin'))].join(delimiter);
}

async function packTarball(scratch: string): Promise<string> {
  // The build is fresh, and prepack would take it away from whatever else runs in the checkout.
  const name = await run(checkoutPath(''), 'npm', ['pack', '--ignore-scripts', '--pack-destination', scratch]);
  return join(scratch, name.trim());
}

/** A repository of the files as they are now, committed or not. */
async function commitSnapshot(scratch: string): Promise<string> {
  const gitDir = join(scratch, 'direct-backup.git');
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@localhost', '-c', 'commit.gpgSign=false'];
  const git = [`--git-dir=${gitDir}`, '--work-tree=.', ...author];
  await run(scratch, 'git', ['init', '--bare', gitDir]);
  await run(checkoutPath(''), 'git', [...git, 'add', '.']);
  await run(checkoutPath(''), 'git', [...git, 'commit', '--message=Snapshot']);
  return `git+file://${gitDir}`;
}

async function useInstalled(project: string, dir: string, original: PostgresServer, scratch: string): Promise<void> {
  const command = join(project, 'node_modules/.bin/direct-backup');
  const repo = join(project, 'repository');
  const restoredDir = join(project, 'restored');
  await run(project, command, ['push', dir, '--repo', repo, '--pace', 'off', '--lock-wait', '5min']);
  await run(project, command, ['restore', restoredDir, '--repo', repo, '--pace', 'off']);
  const restored = await PostgresServer.start(restoredDir, { scratch });
  assert.deepStrictEqual(await restored.sql(CONTENTS), await original.sql(CONTENTS));
  await restored.remove();

  await writeFile(join(project, 'consumer.ts'), CONSUMER);
  const strictly = ['--strict', '--module', 'nodenext', '--target', 'es2023', '--types', 'node'];
  await run(project, checkoutPath('node_modules/.bin/tsc'), [...strictly, 'consumer.ts']);
  assert.strictEqual(await run(project, process.execPath, ['consumer.js', repo]), 'true 1\n');
}

async function run(cwd: string, program: string, args: string[]): Promise<string> {
  return (await successOf(spawn(program, args, { cwd }))).stdout;
}
