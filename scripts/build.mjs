// Plain JavaScript with no dependencies: it runs before anything is installed. scripts/build is its entry point.
import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { cpSync, existsSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join, resolve } from 'node:path';

const OUTPUT_LIMIT_BYTES = 64 * 2 ** 20;
const TYPESCRIPT_INPUTS = ['src', 'tsconfig.json', 'package-lock.json'];

// Up to npm 11, such an install ends well and leaves only a link to this clone, which npm then deletes.
const { _PACOTE_NO_PREPARE_: isFromGit, npm_config_global: global, npm_config_install_links: copies } = process.env;
if (isFromGit && global === 'true' && copies !== 'true') {
  fail('This npm needs an option for a git URL: npm install --global --install-links URL');
}
if (!dependenciesAreInstalled()) {
  // No install scripts: zstd-napi's would download a binary, and `prepare` would wait for this build's lock.
  // A global install from a git URL passes its own settings down, and they are not meant for this one.
  const here = ['--global=false', '--location=project', '--prefix=.'];
  run('Installing dependencies', 'npm', ['ci', ...here, '--include=dev', '--ignore-scripts', '--loglevel=error']);
}
if (!existsSync('node_modules/zstd-napi/build/Release/binding.node')) {
  compileAddon('Compiling zstd (about a minute, once)', 'node_modules/zstd-napi');
}
whenChanged(['native', 'binding.gyp', 'package-lock.json'], 'build/Release', () =>
  compileAddon('Compiling the addon', '.'),
);
whenChanged([...TYPESCRIPT_INPUTS, 'scripts/build.mjs', 'scripts/bundle.mjs'], 'dist', () => {
  compileTypeScript('src', '.');
  removeOrphans();
  run('Bundling', process.execPath, ['scripts/bundle.mjs']);
  run('Precompiling the command', process.execPath, ['dist/bundle/precompile.js']);
});
placeAddon('build/Release/direct_backup.node', 'direct_backup');
placeAddon('node_modules/zstd-napi/build/Release/binding.node', 'zstd');
for (const project of process.argv.slice(2)) {
  const inputs = [...TYPESCRIPT_INPUTS, project, 'scripts', 'test/support/servers'];
  whenChanged(inputs, `build/${project}`, () => compileTypeScript(project, project));
}

function dependenciesAreInstalled() {
  if (!existsSync('node_modules/.package-lock.json')) return false;
  const packagesOf = (path) => JSON.parse(readFileSync(path, 'utf8')).packages;
  const installed = packagesOf('node_modules/.package-lock.json');
  // Optional packages are the binaries of every platform, most of which are never installed.
  return Object.entries(packagesOf('package-lock.json')).every(
    ([path, { version, optional }]) => path === '' || optional || installed[path]?.version === version,
  );
}

/** Calls `build` unless `outputDir` was last built from files with the same names and contents as `inputs` have now. */
function whenChanged(inputs, outputDir, build) {
  const hash = createHash('sha256');
  for (const file of inputs.flatMap(filesUnder)) hash.update(`${file}\0`).update(readFileSync(file));
  const fingerprint = hash.digest('hex');
  const stamp = join(outputDir, '.inputs');
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === fingerprint) return;
  rmSync(stamp, { force: true });
  build();
  writeFileSync(stamp, fingerprint);
}

function filesUnder(path) {
  if (!statSync(path).isDirectory()) return [path];
  return readdirSync(path).flatMap((name) => (name.startsWith('.') ? [] : filesUnder(join(path, name))));
}

/** tsc leaves the output of a source file that is gone, and the packages would carry it. */
function removeOrphans() {
  for (const file of filesUnder('dist')) {
    const [, stem] = /^dist\/(?!bundle\/)(.*?)\.(?:js|d\.ts)$/.exec(file) ?? [];
    if (stem && !existsSync(`src/${stem}.ts`)) rmSync(file);
  }
}

/** By renaming, since a process that has the old one loaded would crash if it changed. */
function placeAddon(built, name) {
  const placed = `dist/addons/${process.arch}/${name}.node`;
  if (existsSync(placed) && readFileSync(placed).equals(readFileSync(built))) return;
  cpSync(built, `${placed}.draft`);
  renameSync(`${placed}.draft`, placed);
}

function compileTypeScript(name, project) {
  run(`Compiling ${name}`, 'node_modules/.bin/tsc', ['--project', project]);
}

function compileAddon(title, dir) {
  const missing = [process.env.CXX ?? 'g++', 'make', 'python3'].filter(
    (tool) => spawnSync('sh', ['-c', 'command -v $1', 'sh', tool]).status !== 0,
  );
  if (missing.length > 0)
    fail(`Cannot compile without ${missing.join(', ')}. On Debian: apt-get install g++ make python3`);
  // node-gyp downloads Node's headers unless it is shown the ones that most installations carry.
  const nodeDir = dirname(dirname(process.execPath));
  const headers = existsSync(join(nodeDir, 'include/node/common.gypi')) ? [`--nodedir=${nodeDir}`] : [];
  const args = ['configure', 'build', `--directory=${resolve(dir)}`, `--jobs=${availableParallelism()}`, ...headers];
  run(title, 'node_modules/.bin/node-gyp', args);
}

/** Shows what the program printed only if it fails. */
function run(title, program, args) {
  console.error(`${title}...`);
  const result = spawnSync(program, args, { encoding: 'utf8', maxBuffer: OUTPUT_LIMIT_BYTES });
  if (result.status !== 0) fail(`${result.error?.message ?? result.stdout + result.stderr}\n${title} failed`);
}

function fail(message) {
  console.error(message);
  process.exit(1);
}
