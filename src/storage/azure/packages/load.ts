// Microsoft's packages are thousands of files, and their newest releases leave Node.js 20 behind. So the build makes
// two bundles of what we use, at the versions in the lock file, and only a command that needs one loads it.
import { createRequire } from 'node:module';
import { packagePath } from '../../../common/package-root.js';

type StoragePackages = typeof import('./azure-storage.js').packages;
type IdentityPackages = typeof import('./azure-identity.js').packages;

export function loadStoragePackages(): StoragePackages {
  return createRequire(import.meta.url)(packagePath('dist/bundle/azure-storage.js')).packages;
}

export function loadIdentityPackages(): IdentityPackages {
  return createRequire(import.meta.url)(packagePath('dist/bundle/azure-identity.js')).packages;
}
