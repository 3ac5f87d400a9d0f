// Builds every package into build/packages.
import { createHash } from 'node:crypto';
import { rmSync } from 'node:fs';
import { cp, mkdir, readdir, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { checkoutPath } from '../checkout.js';
import { ensurePrograms } from '../install.js';
import { runScript } from '../run-script.js';
import { PACKAGE } from './about.js';
import { compileAddons } from './addons.js';
import { packInto, stagePackage } from './npm-tarball.js';
import { fetchNode } from './runtime.js';
import { assemble } from './self-contained.js';
import { packDeb, packRpm } from './system-packages.js';
import { ARCHITECTURES, ensureToolchain, run, X64 } from './toolchain.js';

const OUTPUT_DIR = checkoutPath('build/packages');
/** Always the same place, which ccache needs. */
const SCRATCH = checkoutPath('build/packaging');

await runScript(async () => {
  process.umask(0o022);
  ensurePrograms(['dpkg', 'rpm']);
  ensureToolchain();
  for (const dir of [OUTPUT_DIR, SCRATCH]) {
    await rm(dir, { recursive: true, force: true });
    await mkdir(dir);
  }
  process.once('exit', () => rmSync(SCRATCH, { recursive: true, force: true, maxRetries: 5 }));

  const packageDir = join(SCRATCH, 'package');
  await stagePackage(packageDir);
  const { dir: nodeDir } = await fetchNode(X64, SCRATCH);
  for (const target of ARCHITECTURES) {
    console.error(`Compiling the addons for ${target.node}...`);
    await compileAddons(target, { nodeDir, scratch: SCRATCH, outputDir: join(packageDir, 'dist/addons', target.node) });
  }

  console.error('Packing...');
  const tarball = await readFile(await packInto(OUTPUT_DIR, packageDir));
  const build = `${PACKAGE.version}-${createHash('sha256').update(tarball).digest('hex').slice(0, 8)}`;
  await Promise.all(
    ARCHITECTURES.map(async (target) => {
      // tar replaces files in place, and a launcher that a full disk leaves empty tells PostgreSQL that all is archived.
      // So each build unpacks into a folder of its own.
      const dir = join(SCRATCH, target.node, `${PACKAGE.name}-${build}`);
      await assemble(dir, target, { packageDir, build, node: await fetchNode(target, SCRATCH) });
      await packTar(dir, join(OUTPUT_DIR, `${PACKAGE.name}-${PACKAGE.version}-linux-${target.node}.tar.gz`));
      await packDeb(dir, target, OUTPUT_DIR);
      await packRpm(dir, target, OUTPUT_DIR);
    }),
  );
  await cp(checkoutPath('scripts/packaging/Dockerfile'), join(OUTPUT_DIR, 'Dockerfile'));

  const names = (await readdir(OUTPUT_DIR)).sort();
  await writeFile(join(OUTPUT_DIR, 'SHA256SUMS'), await run(['sha256sum', ...names], { cwd: OUTPUT_DIR }));
  for (const name of [...names, 'SHA256SUMS']) {
    const megabytes = (await stat(join(OUTPUT_DIR, name))).size / 1e6;
    console.log(`${megabytes.toFixed(1).padStart(5)} MB  build/packages/${name}`);
  }
});

async function packTar(dir: string, file: string): Promise<void> {
  const options = ['--sort=name', '--owner=0', '--group=0', '--numeric-owner', `--directory=${dirname(dir)}`];
  await run(['tar', '--create', '--gzip', `--file=${file}`, ...options, basename(dir)]);
}
