import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

/** Unpacks an npm package, or only that folder of it, into `dir`, provided that it has this SHA-512 in base64. */
export function unpackPinned(spec: string, sha512: string | undefined, dir: string, folder = 'package'): void {
  const run = (program: string, ...args: string[]): string =>
    execFileSync(program, args, { cwd: dir, encoding: 'utf8' }).trim();
  const tarball = join(dir, run('npm', 'pack', '--silent', '--ignore-scripts', '--prefer-offline', spec));
  if (createHash('sha512').update(readFileSync(tarball)).digest('base64') !== sha512)
    throw new Error(`${spec} does not have the expected checksum`);
  run('tar', '--extract', '--no-same-owner', '--strip-components=1', '--file', tarball, folder);
}
