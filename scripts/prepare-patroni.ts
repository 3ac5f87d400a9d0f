import { existsSync, renameSync, rmSync } from 'node:fs';
import {
  PATRONI_RUNTIME,
  PATRONI_VERSIONS,
  patroniDirectory,
  runtimeProgram,
} from '../test/support/servers/patroni-tools.js';
import { ensureMinio, ensurePostgres, installFromConda, succeeds } from './install.js';
import { runScript } from './run-script.js';

await runScript(() => {
  ensurePostgres();
  ensureMinio();
  const hasRuntime = existsSync(runtimeProgram('etcd'));
  if (!hasRuntime && !installFromConda(PATRONI_RUNTIME, ['etcd', 'python=3.12', 'pip', 'psycopg2'])) {
    throw new Error('etcd and Python are missing: put micromamba on PATH, which installs them from conda-forge');
  }
  for (const version of PATRONI_VERSIONS) ensurePatroni(version);
  console.error(`Testing with Patroni ${PATRONI_VERSIONS.join(', ')}`);
});

function ensurePatroni(version: string): void {
  const directory = patroniDirectory(version);
  if (existsSync(directory)) return;
  console.error(`Installing Patroni ${version} from PyPI into ${directory}...`);
  const draft = `${directory}.new`;
  rmSync(draft, { recursive: true, force: true });
  const options = ['--quiet', '--root-user-action=ignore', '--target', draft];
  if (!succeeds(runtimeProgram('python'), ['-m', 'pip', 'install', ...options, `patroni[etcd3]==${version}`])) {
    throw new Error(`pip could not install Patroni ${version}`);
  }
  renameSync(draft, directory);
}
