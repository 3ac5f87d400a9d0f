import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Driver } from '../driver.js';
import { refusal, schemeOf } from '../url.js';

/** For plain paths too. */
export const directoryDriver: Driver<DirectoryLocation> = {
  isLocal: true,
  parse: (url) => ({ kind: 'directory', path: resolve(schemeOf(url) ? pathOf(url) : url) }),
  format: ({ path }) => path,
  settingNames: [],
  placeSettingNames: [],

  async open({ path }, { io = 'auto' }, warn) {
    const { DirectoryStorage } = await import('./store.js');
    return new DirectoryStorage(path, io, warn);
  },
};

export interface DirectoryLocation {
  readonly kind: 'directory';
  readonly path: string;
}

function pathOf(url: string): string {
  if (/[?#]/.test(url)) throw refusal('a file:// URL takes no settings', 'give a plain path, or write ? as %3F');
  try {
    return fileURLToPath(url);
  } catch {
    throw refusal('it is not a file:// URL on this host', 'write file:///absolute/path, with three slashes');
  }
}
