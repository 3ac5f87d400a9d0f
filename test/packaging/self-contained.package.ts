import { cpSync, existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { ARM64, emulatorFor, sysrootOf, X64 } from '../../scripts/packaging/toolchain.js';
import type { Cluster } from '../support/cluster.js';
import { s3Bucket } from '../support/s3.js';
import { findOnPath } from '../support/servers/tools.js';
import { tempDir } from '../support/temp.js';
import { expectSameRows, packageFile, run, stockedCluster } from './packages.js';

const PLACE = '/opt/some where';
const ENTER = `root=$1 && shift
mount -t proc proc "$root/proc" && mount --rbind /dev "$root/dev"
while [ "$1" != -- ]; do mkdir -p "$root$1" && mount --bind "$1" "$root$1" || exit; shift; done
shift && exec chroot "$root" "$@"`;

let cluster: Cluster;
let work: string;
let oldHost: string;
let armDir: string;
const env = () => ({ ...process.env, PGUSER: cluster.user, DIRECT_BACKUP_KEY_FILE: join(work, 'key') });

/** In a root directory that holds glibc 2.28, a shell, and the unpacked tar file. */
function onX64(...args: string[]): Promise<string> {
  const shared = [cluster.dir, cluster.socketDir, work];
  const command = [`${PLACE}/bin/direct-backup`, ...args];
  return run(['unshare', '--mount', 'sh', '-c', ENTER, 'sh', oldHost, ...shared, '--', ...command], {
    env: { ...env(), NODE_OPTIONS: '--require=for-another-program' },
  });
}

/** Emulated, with glibc 2.28 and no other library of that architecture. */
function onArm64(...args: string[]): Promise<string> {
  return run([join(armDir, 'bin/direct-backup'), ...args], {
    env: { ...env(), DIRECT_BACKUP_NODE: join(armDir, 'emulated-node') },
  });
}

beforeAll(async () => {
  [cluster, work, oldHost, armDir] = [await stockedCluster(), await tempDir(), await tempDir(), await tempDir()];
  writeFileSync(join(work, 'key'), '5a'.repeat(32), { mode: 0o600 });
  for (const dir of ['bin', 'dev', 'proc', PLACE]) mkdirSync(join(oldHost, dir), { recursive: true });
  await run(['sh', '-c', 'mkdir lib64 && cp -L "$0"/lib64/*.so* lib64', sysrootOf(X64)], { cwd: oldHost });
  // This build of it is static.
  cpSync(findOnPath('busybox'), join(oldHost, 'bin/sh'), { dereference: true });
  await run(['tar', '--strip-components=1', '-xf', packageFile('-x64.tar.gz'), '-C', join(oldHost, PLACE)]);

  await run(['tar', '--strip-components=1', '-xf', packageFile('-arm64.tar.gz'), '-C', armDir]);
  const node = [...emulatorFor(ARM64), join(armDir, 'node/bin/node')];
  writeFileSync(join(armDir, 'emulated-node'), `#!/bin/sh\nexec '${node.join("' '")}' "$@"\n`, { mode: 0o755 });
});

test('each runs on its own Node.js, which is an LTS release', async () => {
  expect(existsSync(join(oldHost, 'lib64/libc-2.28.so'))).toBe(true);
  expect(existsSync(join(oldHost, 'lib64/libstdc++.so.6'))).toBe(false);
  expect(await onX64('--version')).toMatch(/^\S+ \(Node\.js 24\.\d+\.\d+, x64\)\n$/);
  expect(await onArm64('--version')).toMatch(/^\S+ \(Node\.js 24\.\d+\.\d+, arm64\)\n$/);
  for (const node of [join(armDir, 'emulated-node'), join(oldHost, PLACE, 'node/bin/node')])
    expect(await run([node, '-p', 'typeof process.release.lts'])).toBe('string\n');
});

test('each restores what the other stored, and adds incrementals to it', async () => {
  const repo = ['--repo', (await s3Bucket()).url];
  for (const [number, [pushing, restoring]] of [
    [onX64, onArm64],
    [onArm64, onX64],
  ].entries()) {
    await cluster.sql('UPDATE kept SET square = square - 1 WHERE n < 5000');
    const pushed = JSON.parse(await pushing('push', cluster.dir, ...repo, '--dbname', cluster.conninfo, '--json'));
    // QEMU's statx says of every file that it allows no direct I/O.
    const expected = pushing === onX64 ? { parent: null, io: { mode: 'direct' } } : { parent: expect.any(String) };
    expect(pushed).toMatchObject(expected);
    const dir = join(work, `restored-${number}`);
    await restoring('restore', dir, ...repo, '--to-backup-end', '--no-recover');
    await expectSameRows(dir, cluster);
  }
});
