import { cp, mkdir, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { CLI_PATH } from '../checkout.js';
import { manPages } from './man-pages.js';
import { type NodeInstallation, placeRuntime } from './runtime.js';
import { type Architecture, emulatorFor, run } from './toolchain.js';

const COMPLETIONS = {
  bash: 'bash-completion/completions/direct-backup',
  zsh: 'zsh/site-functions/_direct-backup',
  fish: 'fish/vendor_completions.d/direct-backup.fish',
};
const DOCUMENTS = ['README.md', 'CHANGELOG.md', 'LICENSE', 'docs', 'examples'];

/**
 * Fills `dir` with an installation that runs wherever it lies. `build` differs whenever the code in `packageDir` does.
 *
 * The code is in a folder of that name, behind the link `dist`, and a process loads all of its parts from the folder
 * that it started in. So an upgrade can take a part away from a running job, but never gives it another version's.
 * Package managers work in the order of names, so `builds` is complete before `dist` changes.
 */
export async function assemble(
  dir: string,
  target: Architecture,
  { packageDir, build, node }: { packageDir: string; build: string; node: NodeInstallation },
): Promise<void> {
  const buildDir = join(dir, 'builds', build);
  const code = ['package.json', 'node_modules', 'dist/bundle', 'dist/addons/licenses', `dist/addons/${target.node}`];
  const filter = (path: string): boolean => !/\.d\.[cm]?ts$|\/(dist-types|\.bin)$/.test(path);
  for (const path of code) await cp(join(packageDir, path), join(buildDir, path), { recursive: true, filter });
  await cp(join(packageDir, 'bin'), join(dir, 'bin'), { recursive: true });
  await symlink('../../bin', join(buildDir, 'bin'));
  await symlink(`builds/${build}/dist`, join(dir, 'dist'));
  await placeRuntime(target, node, join(dir, 'node'));
  await run([...emulatorFor(target), join(dir, 'node/bin/node'), join(dir, 'dist/bundle/precompile.js')]);
  await placeShared(join(dir, 'share'), packageDir);
  await run(['chmod', '-R', 'u=rwX,go=rX', dir]);
}

async function placeShared(dir: string, packageDir: string): Promise<void> {
  const files = new Map<string, string | Buffer>();
  for (const [name, text] of manPages()) files.set(`man/man1/${name}.1.gz`, gzipSync(text));
  for (const [shell, path] of Object.entries(COMPLETIONS))
    files.set(path, await run([process.execPath, CLI_PATH, 'completion', shell]));
  for (const [path, content] of files) {
    await mkdir(dirname(join(dir, path)), { recursive: true });
    await writeFile(join(dir, path), content);
  }
  for (const path of DOCUMENTS)
    await cp(join(packageDir, path), join(dir, 'doc/direct-backup', path), { recursive: true });
}
