// Parsing the command's bundle takes longer than many commands take to run, so V8's compiled form is kept beside it.
import { readFileSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { setFlagsFromString } from 'node:v8';
import { Script } from 'node:vm';
import { crc32 } from 'node:zlib';

const BUNDLE = fileURLToPath(new URL('../../dist/bundle/command.js', import.meta.url));
const CACHE = `${BUNDLE}.cache`;

/** Runs the command's bundle; from the cache if that is sound, and was made from this bundle by this Node.js. */
export function runCommand(): void {
  const source = readFileSync(BUNDLE);
  compile(source, readCache(source)).runInThisContext()(createRequire(BUNDLE), BUNDLE);
}

/** Compiles every function of the bundle into the cache. */
export function writeCache(): void {
  const source = readFileSync(BUNDLE);
  setFlagsFromString('--no-lazy');
  const script = compile(source);
  // V8 takes a cache only under the flags that it was saved with.
  setFlagsFromString('--lazy');
  const code = script.createCachedData();
  const draft = `${CACHE}.${process.pid}`;
  writeFileSync(draft, Buffer.concat([Buffer.from(`${labelOf(source, code)}\n`), code]));
  renameSync(draft, CACHE);
}

function compile(source: Buffer, cachedData?: Buffer): Script {
  return new Script(`(function (require, __filename) {${source}\n})`, { filename: BUNDLE, cachedData });
}

function readCache(source: Buffer): Buffer | undefined {
  try {
    const cache = readFileSync(CACHE);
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
