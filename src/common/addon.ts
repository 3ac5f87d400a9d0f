import { createRequire } from 'node:module';
import { BackupError, messageOf } from './errors.js';
import { packagePath } from './package-root.js';

let loaded: unknown;

/** The C++ addon, loaded on first use. Each caller declares the calls it needs as `Calls`. */
export function addon<Calls>(): Calls {
  loaded ??= loadCompiled(packagePath('build/Release/direct_backup.node'), 'the addon', 'direct-backup');
  return loaded as Calls;
}

/** Loads what the install script of `packageName` compiles, or says how to get it compiled. */
export function loadCompiled(specifier: string, title: string, packageName: string): unknown {
  try {
    return createRequire(import.meta.url)(specifier);
  } catch (cause) {
    const why = messageOf(cause).split('\n')[0];
    throw new BackupError('ADDON_UNAVAILABLE', `cannot load ${title} on ${process.platform}-${process.arch}: ${why}`, {
      hint: `it needs Linux; install g++, make and python3, then run \`npm rebuild ${packageName}\` with install scripts allowed`,
      cause,
    });
  }
}
