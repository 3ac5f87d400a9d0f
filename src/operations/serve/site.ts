// The directories of one `serve` or `mount`: claiming them, taking them over after a crash, and giving them back.
import { randomUUID } from 'node:crypto';
import { chmod, chown, type FileHandle, mkdir, open, rm, rmdir, stat, statfs, writeFile } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import pLimit from 'p-limit';
import { BackupError, fileError, hasCode, usageError } from '../../common/errors.js';
import { linkStatus, listNames } from '../../common/live-files.js';
import { readIfPresent } from '../../common/optional-file.js';
import { encodePath, isWithin, resolveExisting } from '../../common/paths.js';
import { ownMountPoints, unmount } from '../../fuse/mounts.js';
import { syncAncestors, syncDirectory } from '../../io/whole-file.js';
import type { Job } from '../../job/job.js';
import { accountName } from '../../linux/accounts.js';
import { tryLock } from '../../linux/file-lock.js';
import { CONTROL_FILE_PATH } from '../../postgres/control-file.js';
import { SERVE_DIRECTORY } from '../../postgres/file-classes.js';
import { serverProcesses } from '../../postgres/running-servers.js';
import { signalAll } from '../../throttle/duty-cycle.js';
import { outlastServer } from '../restore/delta/inspect.js';
import { type Place, readState, type State, writeState } from './state.js';

const WHOLE = { recursive: true, force: true, maxRetries: 5 } as const;

export class Site {
  /** Its real path. */
  readonly dir: string;
  readonly ownDir: string;
  /** Null until it is claimed, unless there is a fill to resume. */
  state: State | null = null;
  /** What a killed job left pinned, and is not yet released. */
  earlierPins: State['pins'] = [];
  #lock: FileHandle | undefined;
  readonly #writes = pLimit(1);

  /** Clears away what a killed job left in `given`, unless that is a fill. When `job` ends, its own goes likewise. */
  static async open(job: Job, given: string): Promise<Site> {
    if (!given) throw usageError('no directory was given', 'name an empty or a new one');
    const parent = (await resolveExisting(dirname(resolve(given)))).real;
    await unmountIfAbandoned(join(parent, basename(resolve(given))));
    const site = new Site((await resolveExisting(resolve(given))).real);
    job.defer(() => site.#end());
    if (linkStatus(site.ownDir)?.isDirectory()) await site.#takeOver(job);
    return site;
  }

  private constructor(dir: string) {
    this.dir = dir;
    this.ownDir = join(dir, SERVE_DIRECTORY);
  }

  /** Takes this directory and `others`, which were all found empty. `makeAll` makes them. */
  async claim(phase: 'copy' | 'mount', others: readonly string[], makeAll: () => void): Promise<void> {
    const places = await Promise.all([this.dir, ...others].map(placeOf));
    makeAll();
    // A tablespace's directory may lie in it, and so have made it.
    await mkdir(encodePath(this.ownDir), { recursive: true });
    await chmod(encodePath(this.ownDir), 0o755);
    await this.#takeLock();
    if (await readState(this.ownDir)) throw inUse(this.dir);
    this.state = { id: randomUUID(), phase, places, pins: [] };
    await this.update({});
    for (const { location } of places.slice(1)) {
      await writeFile(markIn(location), this.state.id, { flag: 'wx' }).catch((error: unknown) => {
        throw hasCode(error, 'EEXIST') ? inUse(location) : fileError(error, `write in ${location}`);
      });
      await chmod(markIn(location), 0o644);
    }
    await syncDirectory(this.dir);
    await syncAncestors(this.dir);
  }

  /** Durably. */
  update(changes: Partial<State>): Promise<void> {
    this.state = { ...(this.state as State), ...changes };
    return this.#writes(() => writeState(this.ownDir, this.state as State));
  }

  /** Whether one of its other directories is still the one that was claimed, and not, say, its bare mount point. */
  async owns(location: string, { id } = this.state as State): Promise<boolean> {
    return (await readIfPresent(join(location, SERVE_DIRECTORY)).catch(() => null)) === id;
  }

  async #takeOver(job: Job): Promise<void> {
    const { dir } = this;
    // Root must not act on what another user says of it.
    const uid = Number(linkStatus(this.ownDir)?.uid);
    if (uid !== process.geteuid?.()) {
      const user = accountName('user', uid) ?? `user ${uid}`;
      throw new BackupError('TARGET_IN_USE', `${user} has begun to serve a backup in ${dir}`, {
        hint: `run the command as ${user}, or choose another directory`,
      });
    }
    await this.#takeLock();
    const state = await readState(this.ownDir);
    if (!state) return this.#release(() => rm(encodePath(this.ownDir), WHOLE));
    const [{ location: formerDir }] = state.places as [Place];
    if (formerDir !== dir) {
      // A base backup of a served cluster is an ordinary one.
      if (linkStatus(join(dir, CONTROL_FILE_PATH))) return this.#release(async () => {});
      throw new BackupError('TARGET_NOT_EMPTY', `${dir} was moved or copied from ${formerDir} while that was served`, {
        hint: 'move it back and run the command on that, or choose an empty directory',
      });
    }
    await outlastServers(dir);
    for (const point of ownMountPoints())
      if (state.places.some(({ location }) => isWithin(point, location))) await unmount(point);
    if (state.fill) this.state = state;
    else if (state.phase === 'copy' && linkStatus(join(dir, CONTROL_FILE_PATH))) {
      // Only a copy of a running one has that.
      await this.#release(async () => {});
    } else {
      job.warn(`${dir} holds what a killed ${state.phase === 'mount' ? 'mount' : 'serve'} left, which is removed`);
      this.earlierPins = state.pins;
      await this.#release(() => this.#clear(state));
    }
  }

  async #takeLock(): Promise<void> {
    this.#lock = await open(encodePath(this.ownDir), 'r');
    if (tryLock(this.#lock.fd) === 'held') throw inUse(this.dir);
  }

  async #release(first: () => Promise<void>): Promise<void> {
    await first().finally(() => this.#lock?.close());
  }

  #end(): Promise<void> {
    const { state } = this;
    return this.#release(async () => {
      if (!state || state.phase === 'filling') return;
      // It waits for a server that would not quit.
      if (hasMounts(this.dir)) return;
      if (state.phase !== 'filled') return this.#clear(state);
      for (const { location } of state.places.slice(1)) await rm(markIn(location), { force: true });
      await rm(encodePath(this.ownDir), WHOLE);
    });
  }

  /** Leaves every place as it was found. What says whose it is goes last. */
  async #clear(state: State): Promise<void> {
    const [own, ...others] = state.places as [Place, ...Place[]];
    const outside: Place[] = [];
    for (const place of others)
      if (!isWithin(place.location, this.dir) && (await this.owns(place.location, state))) outside.push(place);
    const keepers = ['lost+found', SERVE_DIRECTORY];
    // One may hold the data directory.
    const isKept = (path: string): boolean => keepers.includes(basename(path)) || isWithin(this.dir, path);
    for (const { location } of [...outside, own]) {
      const paths = (listNames(location) ?? []).map((name) => join(location, name));
      for (const path of [...paths.filter((one) => !isKept(one)), join(location, SERVE_DIRECTORY)])
        await rm(encodePath(path), WHOLE);
    }
    for (const place of [own, ...outside]) await giveBack(place);
  }
}

/** To every server process in `dir`, or to one of them. */
export function signalServers(dir: string, signal: NodeJS.Signals, only?: number): void {
  const pids = serverProcesses().flatMap((one) => (one.dir === dir && one.pid === (only ?? one.pid) ? one.pid : []));
  signalAll(pids, signal);
}

/**
 * For when the mounts no longer answer, so that a server on them is of no use, whoever started it. None may see the
 * holes beneath, so they stay until the last of its processes has gone.
 */
export async function outlastServers(dir: string): Promise<void> {
  if (hasMounts(dir)) signalServers(dir, 'SIGQUIT');
  if (await outlastServer(dir)) return;
  throw new BackupError('TARGET_IN_USE', `a PostgreSQL server is still running in ${dir}`, {
    hint: 'stop it, and run the command again',
  });
}

function hasMounts(dir: string): boolean {
  return ownMountPoints().some((point) => isWithin(point, dir));
}

async function unmountIfAbandoned(dir: string): Promise<void> {
  if (!ownMountPoints().includes(dir)) return;
  const failure = await statfs(encodePath(dir)).catch((error: unknown) => error);
  if (!hasCode(failure, 'ENOTCONN')) throw inUse(dir);
  await unmount(dir);
}

async function placeOf(given: string): Promise<Place> {
  const { existing, real } = await resolveExisting(given);
  const { mode, uid, gid } = await stat(encodePath(existing));
  return { location: real, existing, before: { mode: mode & 0o7777, uid, gid } };
}

async function giveBack({ location, existing, before }: Place): Promise<void> {
  if (location === existing) {
    if (process.geteuid?.() === 0) await chown(encodePath(location), before.uid, before.gid);
    await chmod(encodePath(location), before.mode);
  }
  // Another may have come to live in one of them.
  for (let path = location; path !== existing; path = dirname(path)) await rmdir(encodePath(path)).catch(() => {});
}

function markIn(location: string): Buffer {
  return encodePath(join(location, SERVE_DIRECTORY));
}

function inUse(dir: string): BackupError {
  return new BackupError('TARGET_IN_USE', `another direct-backup serves or has mounted a backup in ${dir}`, {
    hint: 'stop that one, or choose another directory',
  });
}
