import { spawn } from 'node:child_process';
import { successOf } from '../../test/support/servers/processes.js';

export interface SizedFile {
  /** Relative to the directory that was listed. */
  path: string;
  bytes: number;
}

/** Not a recursive readdir, which follows links, and would count a backup again under pgBackRest's `latest`. */
export async function filesUnder(dir: string): Promise<SizedFile[]> {
  const { stdout } = await successOf(spawn('find', [dir, '-type', 'f', '-printf', '%s %P\n']));
  return [...stdout.matchAll(/^(\d+) (.*)$/gm)].map(([, bytes, path]) => ({
    path: String(path),
    bytes: Number(bytes),
  }));
}

/** What a backup has to read, and what "per GiB" refers to: the cluster without its WAL. */
export async function dataFiles(clusterDir: string): Promise<SizedFile[]> {
  return (await filesUnder(clusterDir)).filter(({ path }) => !path.startsWith('pg_wal/'));
}

export function totalBytes(files: SizedFile[]): number {
  return files.reduce((sum, { bytes }) => sum + bytes, 0);
}
