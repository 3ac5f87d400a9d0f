// Files outside the data directory. The cluster's owner can change what is in that, so root reads and writes for it
// only what the owner could itself.
import { spawnSync } from 'node:child_process';
import { type BigIntStats, constants, readFileSync, statSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { BackupError, fileError, hasCode } from '../../common/errors.js';
import { linkStatus } from '../../common/live-files.js';
import { decodePath, encodePath, resolveExisting } from '../../common/paths.js';
import { runAs } from '../../linux/accounts.js';
import { FILE_BYTES_MAX } from '../../postgres/config/tree.js';
import type { Account } from '../../server/programs.js';

const KEPT_SUFFIX = '.before-adopt';
const MAKE_DIRECTORY = '[ -d "$1" ] || { mkdir -m "$2" "$1" && { [ -z "$3" ] || chgrp "$3" "$1"; } && sync "$1/.."; }';
const WRITE_FILE = `set -e; umask 077; draft="$1.direct-backup-new"; rm -f "$draft"; cat >"$draft"
[ -z "$4" ] || chown "$4" "$draft"; chmod "$2" "$draft"; sync "$draft"
[ -z "$3" ] || mv "$1" "$3"; mv -f "$draft" "$1"; sync "\${1%/*}/"`;

/** A file to be written. */
export interface HostFile {
  readonly path: string;
  readonly content: Buffer;
  readonly mode: number;
  /** Where the one that is there now goes. */
  readonly keptAs: string | null;
  /** Root writes it itself, and gives it to these. Only for a path that is ours. */
  readonly chown?: Account | undefined;
}

export class HostFiles {
  readonly owner: Account;
  readonly isRoot = process.geteuid?.() === 0;

  /** `dir` is the data directory. */
  constructor(dir: string) {
    const { uid, gid } = statSync(encodePath(dir));
    this.owner = { uid, gid };
  }

  /** In the encoding of `decodePath`. Rejects as a missing file does if it is not the owner's. */
  async readOwned(path: string): Promise<string> {
    const file = await open(encodePath(path), constants.O_RDONLY | constants.O_NONBLOCK);
    try {
      const stats = await file.stat();
      if (stats.isFile() && stats.uid === this.owner.uid && stats.size <= FILE_BYTES_MAX)
        return decodePath(await file.readFile());
      throw Object.assign(new Error(`${path} is not the cluster's`), { code: 'ENOENT' });
    } finally {
      await file.close();
    }
  }

  async canWrite({ path, chown }: Pick<HostFile, 'path' | 'chown'>): Promise<boolean> {
    const nearest = await resolveExisting(dirname(path)).catch(() => null);
    return nearest !== null && this.#run('test -d "$1" -a -w "$1"', [nearest.existing], chown).status === 0;
  }

  /** Whether root has to write `path` itself, and can: in a directory of the owner's, a link could take its place. */
  async takesRoot(path: string): Promise<boolean> {
    const nearest = this.isRoot ? await resolveExisting(dirname(path)).catch(() => null) : null;
    if (nearest?.real !== dirname(path) || statusOf(nearest.existing)?.uid !== 0n) return false;
    return !(await this.canWrite({ path }));
  }

  canRead(path: string): boolean {
    return this.#run('test -r "$1"', [path], undefined).status === 0;
  }

  /** `modeOf` gives that of each directory on the way that has to be made. */
  makeDirectory(path: string, modeOf: (path: string) => number, chown?: Account): void {
    if (statusOf(path)) return;
    this.makeDirectory(dirname(path), modeOf, chown);
    this.#change(path, MAKE_DIRECTORY, [modeOf(path).toString(8), chown ? `${chown.gid}` : ''], chown);
  }

  write({ path, content, mode, keptAs, chown }: HostFile): void {
    const ids = chown ? `${chown.uid}:${chown.gid}` : '';
    this.#change(path, WRITE_FILE, [mode.toString(8), keptAs ?? '', ids], chown, content);
  }

  link(path: string, target: string): void {
    this.#change(path, 'ln -s -- "$2" "$1"', [target], undefined);
  }

  #change(path: string, script: string, args: string[], chown: Account | undefined, input?: Buffer): void {
    const { status, stderr, error } = this.#run(script, [path, ...args], chown, input);
    if (status === 0) return;
    throw new BackupError('IO_FAILED', `cannot write ${path}: ${String(stderr ?? '').trim() || error?.message}`, {
      hint: 'mend that, and run adopt again',
    });
  }

  #run(script: string, args: string[], chown: Account | undefined, input?: Buffer): ReturnType<typeof spawnSync> {
    const how = runAs(this.isRoot && !chown ? this.owner : null, '/bin/sh', ['-c', script, 'sh', ...args]);
    return spawnSync(how.program, how.args, { ...how.ids, input, cwd: '/', env: { PATH: '/usr/bin:/bin' } });
  }
}

/** Follows links. Null also for what this user may not see. */
export function statusOf(path: string): BigIntStats | null {
  try {
    return statSync(encodePath(path), { bigint: true });
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ENOTDIR', 'EACCES', 'ELOOP')) return null;
    throw fileError(error, `read ${path}`);
  }
}

/** Null if it cannot be read. Only for comparing. */
export function presentText(path: string): string | null {
  const stats = statusOf(path);
  try {
    return stats?.isFile() && stats.size <= FILE_BYTES_MAX ? decodePath(readFileSync(encodePath(path))) : null;
  } catch {
    return null;
  }
}

/** A free name beside `path` that no include_dir reads. Null if there is nothing to keep. */
export function keptNameOf(path: string): string | null {
  if (!statusOf(path)) return null;
  for (let number = 1; ; number++) {
    const name = `${path}${KEPT_SUFFIX}${number > 1 ? `-${number}` : ''}`;
    if (!linkStatus(name)) return name;
  }
}

/** Whether `path` is the original's own file, edited or deleted since its backup began, and not one of a new installation. */
export function isEditedSince(path: string, startedAt: string): boolean {
  const startMs = Date.parse(startedAt);
  return (
    Number(statusOf(join(path, '..'))?.birthtimeMs) < startMs && Number(statusOf(path)?.mtimeMs ?? startMs) >= startMs
  );
}

/** A saved file may lack its comments and secrets, but has the time of the one that it was made from. */
export function hasSameTime(path: string, other: string): boolean {
  const [one, two] = [statusOf(path), statusOf(other)];
  return one !== null && two !== null && one.mtimeNs / 1000n === two.mtimeNs / 1000n;
}
