// V8's compiled form of the command is kept beside its bundle. That saves about a sixth of the CPU that wal-fetch needs
// to start, and PostgreSQL runs it and wal-push for every segment. Node 20 has no module.enableCompileCache.

import { readdirSync, readFileSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { Script } from 'node:vm';
import { crc32 } from 'node:zlib';
import { packagePath } from '../../common/package-root.js';

const BUNDLES = packagePath('dist/bundle');

/** Runs the command's bundle; from the cache if that is sound, and was made from this bundle by this Node.js. */
export function runCommand(): void {
  const isForServer = ['wal-push', 'wal-fetch'].includes(process.argv[2] ?? '');
  const bundle = join(BUNDLES, isForServer ? 'wal-command.js' : 'command.js');
  const source = readFileSync(bundle);
  compile(bundle, source, readCache(bundle, source)).runInThisContext()(createRequire(bundle), bundle);
}

/** Compiles every function of the command's bundles into their caches. */
export function writeCaches(): void {
  for (const name of readdirSync(BUNDLES)) if (name.endsWith('command.js')) writeCache(join(BUNDLES, name));
}

function writeCache(bundle: string): void {
  const source = readFileSync(bundle);
  setFlagsFromString('--no-lazy');
  const script = compile(bundle, source);
  // V8 takes a cache only under the flags that it was saved with.
  setFlagsFromString('--lazy');
  const code = script.createCachedData();
  const temporary = `${bundle}.cache.${process.pid}`;
  writeFileSync(temporary, Buffer.concat([Buffer.from(`${labelOf(source, code)}\n`), code]));
  renameSync(temporary, `${bundle}.cache`);
}

function compile(bundle: string, source: Buffer, cachedData?: Buffer): Script {
  return new Script(`(function (require, __filename) {${source}\n})`, { filename: bundle, cachedData });
}

function readCache(bundle: string, source: Buffer): Buffer | undefined {
  try {
    const cache = readFileSync(`${bundle}.cache`);
    const labelEnd = cache.indexOf('\n');
    const code = cache.subarray(labelEnd + 1);
    return cache.toString('utf8', 0, labelEnd) === labelOf(source, code) ? code : undefined;
  } catch {
    return undefined;
  }
}

/** V8 checks only the source's length and its own version, which many builds of Node.js share. It runs damaged code. */
function labelOf(source: Buffer, code: Buffer): string {
  return [process.version, process.arch, statSync(process.execPath).size, crc32(code, crc32(source))].join(' ');
}
