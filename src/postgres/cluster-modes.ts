import { statSync } from 'node:fs';
import { encodePath } from '../io/path-bytes.js';

const PRIVATE = { directory: 0o700, file: 0o600 };
const GROUP_ACCESS = { directory: 0o750, file: 0o640 };

/** The modes that the server gives to what it makes in the data directory `dir`, by the server's own rule. */
export function clusterModes(dir: string): { readonly directory: number; readonly file: number } {
  const { mode } = statSync(encodePath(dir));
  return (mode & GROUP_ACCESS.directory) === GROUP_ACCESS.directory ? GROUP_ACCESS : PRIVATE;
}
