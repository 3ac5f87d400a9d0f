import { createRequire } from 'node:module';
import { BackupError, messageOf } from './errors.js';
import { packagePath } from './package-root.js';

let loaded: unknown;

/** The C++ addon, loaded on first use. Each caller declares the calls it needs as `Calls`. */
export function addon<Calls>(): Calls {
  loaded ??= loadAddon('direct_backup');
  return loaded as Calls;
}

/** Ours, or zstd-napi's. */
export function loadAddon(name: 'direct_backup' | 'zstd'): unknown {
  try {
    return createRequire(import.meta.url)(packagePath(`dist/addons/${process.arch}/${name}.node`));
  } catch (cause) {
    const why = messageOf(cause).split('\n')[0];
    throw new BackupError('ADDON_UNAVAILABLE', `cannot load ${name} on ${process.platform}-${process.arch}: ${why}`, {
      hint:
        'the packages are for Linux with glibc 2.28 or later, on x64 and arm64; on any other Linux, install g++, make ' +
        'and python3, and run `npm run build && npm link` in a clone',
      cause,
    });
  }
}
