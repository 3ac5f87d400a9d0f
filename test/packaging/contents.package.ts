import { mkdirSync, readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { beforeAll, describe, expect, test } from 'vitest';
import { INSTALL_DIR } from '../../scripts/packaging/runtime.js';
import { ARCHITECTURES, toolPath } from '../../scripts/packaging/toolchain.js';
import { COMMANDS } from '../../src/cli/commands/index.js';
import { toolsDirectory } from '../support/servers/tools.js';
import { tempDir } from '../support/temp.js';
import { CHECKOUT, PACKAGES, packageFile, run } from './packages.js';

let npm: string;

async function unpack(command: string, file: string): Promise<string> {
  const cwd = join(await tempDir(), 'root');
  mkdirSync(cwd);
  await run(['bash', '-o', 'pipefail', '-c', command, 'bash', file], { cwd });
  return cwd;
}

beforeAll(async () => {
  npm = await unpack('tar -xf "$1" --strip-components=1', packageFile('.tgz'));
});

test('the checksums cover every package', async () => {
  const others = readdirSync(PACKAGES).filter((name) => name !== 'SHA256SUMS');
  const checked = await run(['sha256sum', '--check', 'SHA256SUMS'], { cwd: PACKAGES });
  expect(checked.trim().split('\n')).toEqual(others.map((name) => `${name}: OK`));
  expect(others).toHaveLength(8);
});

test('the npm tarball has no install script, build tool or type package, in any dependency', () => {
  const files = readdirSync(npm, { recursive: true, encoding: 'utf8' });
  const manifests = files
    .filter((path) => /^(.*node_modules\/(@[^/]+\/)?[^/]+\/)?package\.json$/.test(path))
    .map((path) => JSON.parse(readFileSync(join(npm, path), 'utf8')));
  const names = manifests.map(({ name }) => name);
  expect(names).toEqual(expect.arrayContaining(['direct-backup', 'pg', '@aws-sdk/client-s3']));
  expect(names.filter((name) => /^@types\/|gyp|addon|napi|prebuild/.test(name))).toEqual([]);
  expect(manifests.filter(({ scripts: s }) => s?.preinstall || s?.install || s?.postinstall)).toEqual([]);
  expect(files.filter((path) => path.endsWith('.gyp'))).toEqual([]);
});

describe.each(ARCHITECTURES)('for $node', (target) => {
  const rpmFile = () => packageFile(`.${target.gnu}.rpm`);
  const debFile = () => packageFile(`_${target.debian}.deb`);
  let [tar, deb, rpm] = ['', '', ''];
  beforeAll(async () => {
    tar = await unpack('tar -xf "$1" --strip-components=1', packageFile(`-${target.node}.tar.gz`));
    deb = await unpack('dpkg-deb --extract "$1" .', debFile());
    rpm = await unpack('rpm2archive -n - <"$1" | tar -x', rpmFile());
  });

  test('the tar file is at most 60 MB, and has the licence of Node.js', () => {
    expect(statSync(packageFile(`-${target.node}.tar.gz`)).size).toBeLessThanOrEqual(60e6);
    expect(readFileSync(join(tar, 'node/LICENSE'), 'utf8')).toContain('Node.js is licensed for use as follows');
  });

  test('the tar file cannot be unpacked over another build, and holds no package that the npm tarball lacks', async () => {
    const [build] = readdirSync(join(tar, 'builds'));
    const names = (await run(['tar', '-tf', packageFile(`-${target.node}.tar.gz`)])).trim().split('\n');
    expect(new Set(names.map((name) => name.split('/')[0]))).toEqual(new Set([`direct-backup-${build}`]));
    const packagesIn = (dir: string) =>
      run(['find', '-mindepth', '2', '-name', 'package.json'], { cwd: join(dir, 'node_modules') }).then((found) =>
        found.split('\n').sort(),
      );
    expect(await packagesIn(npm)).toEqual(expect.arrayContaining(await packagesIn(join(tar, 'builds', build))));
  });

  test('all have the same launcher and addons, and the .deb and .rpm all else of the tar file', async () => {
    await run(['cmp', join(CHECKOUT, 'bin/direct-backup'), join(npm, 'bin/direct-backup')]);
    for (const path of ['bin', `dist/addons/${target.node}`])
      await run(['diff', '-r', join(npm, path), join(tar, path)]);
    for (const root of [deb, rpm]) {
      await run(['diff', '-r', '--no-dereference', '--exclude=share', tar, join(root, INSTALL_DIR)]);
      expect(readlinkSync(join(root, 'usr/bin/direct-backup'))).toBe('../lib/direct-backup/bin/direct-backup');
    }
  });

  test('the .deb and .rpm have man pages and completions, and no script or file in /etc or /var', async () => {
    for (const [root, zsh] of [
      [deb, 'vendor-completions'],
      [rpm, 'site-functions'],
    ]) {
      const read = (path: string) => readFileSync(join(root, 'usr/share', path));
      expect(readdirSync(root)).toEqual(['usr']);
      expect(readdirSync(join(root, 'usr/share/man/man1'))).toHaveLength(COMMANDS.length + 1);
      expect(String(gunzipSync(read('man/man1/direct-backup-restore.1.gz')))).toContain('\\-\\-to\\-time');
      expect(String(read(`zsh/${zsh}/_direct-backup`))).toMatch(/^#compdef direct-backup/);
      expect(String(read('bash-completion/completions/direct-backup'))).toContain('--to-time');
      expect(String(read('fish/vendor_completions.d/direct-backup.fish'))).toContain('to-time');
    }
    expect(readdirSync(await unpack('dpkg-deb --control "$1" .', debFile()))).toEqual(['control', 'md5sums']);
    expect(await run(['rpm', '-qp', '--scripts', rpmFile()])).toBe('');
    expect(await run(['rpm', '-qp', '--provides', rpmFile()])).not.toContain('.so');
    const owners = await run(['rpm', '-qp', '--queryformat=[%{FILEUSERNAME}\n]', rpmFile()]);
    expect(new Set(owners.trim().split('\n'))).toEqual(new Set(['root']));
  });

  test('no program looks for code or settings in a directory of the host that built it', async () => {
    const addons = ['direct_backup', 'zstd'].map((name) => `dist/addons/${target.node}/${name}.node`);
    const runtime = ['node/bin/node', ...readdirSync(join(tar, 'node/lib')).map((name) => `node/lib/${name}`)];
    for (const path of [...addons, ...runtime]) {
      const rpath = await run([toolPath('patchelf'), '--print-rpath', join(tar, path)]);
      expect(rpath.trim(), path).toMatch(/^(\$ORIGIN[^:]*:?)*$/);
    }
    expect(runtime.filter((path) => readFileSync(join(tar, path)).includes(toolsDirectory()))).toEqual([]);
  });
});
