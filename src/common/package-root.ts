import { fileURLToPath } from 'node:url';

/** A path in the installed package. This module, and the bundles that hold it, lie two folders below its root. */
export function packagePath(path: string): string {
  return fileURLToPath(new URL(`../../${path}`, import.meta.url));
}
