import { cp, mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { checkoutPath } from '../checkout.js';
import { ADDON_LICENCES } from './addons.js';
import { run } from './toolchain.js';

/** Fills `dir` with what npm publishes and the dependencies of the lock file, but with no addon yet. */
export async function stagePackage(dir: string): Promise<void> {
  await mkdir(dir);
  const tarball = await packInto(dir, checkoutPath(''));
  await run(['tar', '--extract', '--strip-components=1', `--file=${tarball}`], { cwd: dir });
  await cp(checkoutPath('package-lock.json'), join(dir, 'package-lock.json'));
  // TypeScript is an optional peer of a dependency.
  await run(
    ['npm', 'ci', '--omit=dev', '--omit=optional', '--omit=peer', '--ignore-scripts', '--prefer-offline', '--no-audit'],
    { cwd: dir },
  );
  for (const path of [tarball, join(dir, 'package-lock.json'), join(dir, 'dist/addons')])
    await rm(path, { recursive: true });
  for (const [name, path] of Object.entries(ADDON_LICENCES))
    await cp(checkoutPath(path), join(dir, 'dist/addons/licenses', name));
  // xxHash has its licence only in the first comment of its header.
  const [notice] = (await readFile(checkoutPath('node_modules/xxhash-addon/xxHash/xxhash.h'), 'utf8')).split('*/');
  await writeFile(join(dir, 'dist/addons/licenses/xxhash.txt'), `${notice}*/\n`);

  const { scripts, devDependencies, ...manifest } = JSON.parse(await readFile(join(dir, 'package.json'), 'utf8'));
  // So an install needs no registry, and no later release of a dependency can bring an install script.
  const bundleDependencies = Object.keys(manifest.dependencies);
  await writeFile(join(dir, 'package.json'), `${JSON.stringify({ ...manifest, bundleDependencies }, null, 2)}\n`);
}

/** Returns the tarball's path. */
export async function packInto(outputDir: string, packageDir: string): Promise<string> {
  const command = ['npm', 'pack', '--ignore-scripts', '--loglevel=error', '--pack-destination', outputDir];
  return join(outputDir, (await run(command, { cwd: packageDir })).trim());
}
