import { randomUUID } from 'node:crypto';
import { constants, type FileHandle, open, readdir, rm } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { fileError, hasCode } from '../../../common/errors.js';
import { encodePath, isWithin, resolveExisting } from '../../../common/paths.js';
import { syncAncestors, syncDirectory } from '../../../io/whole-file.js';
import type { Job } from '../../../job/job.js';
import { ownProcessMark } from '../../../linux/process-mark.js';
import type { Summary } from '../../../repository/format/manifest.js';
import { refuseServer } from '../delta/inspect.js';
import { directoriesOf, type RestoreDestination, refuseOccupied } from './destination.js';
import { HEARTBEAT_MS, type LockEntry, readMarker, refuseRunning, UNFINISHED_MARKER } from './unfinished-marker.js';

const { O_APPEND, O_CREAT, O_EXCL, O_NOFOLLOW, O_WRONLY } = constants;
const APPEND = O_WRONLY | O_APPEND | O_NOFOLLOW;
const NOTICE = 'A restore into this directory has not finished. `direct-backup restore --delta` resumes it.';

interface Held {
  readonly directory: string;
  readonly file: FileHandle;
  readonly entry: LockEntry;
  /** Whether the marker is this restore's alone, and so goes if the restore cannot begin. */
  isNew: boolean;
}

/** One restore's lock on its directories, by a marker in each. If the job fails, the markers stay and say so. */
export class DestinationLock {
  readonly #job: Job;
  /** The directory itself comes first. */
  readonly #held: Held[] = [];

  constructor(job: Job) {
    this.#job = job;
    job.defer(async () => {
      for (const held of this.#held.splice(0)) await giveUp(held);
    });
  }

  /** Takes all the directories, which exist, or none. Of two restores that both found one free, only one gets it. */
  async take(destination: RestoreDestination, { id, postgres }: Summary): Promise<void> {
    const directories = directoriesOf(destination);
    const reals = await Promise.all(directories.map(async (directory) => (await resolveExisting(directory)).real));
    const entry: LockEntry = {
      id: randomUUID(),
      holder: { host: hostname(), pid: process.pid, mark: ownProcessMark() ?? '' },
      backup: id,
      systemId: postgres?.systemId ?? null,
      dir: (await resolveExisting(destination.dir)).real,
      tablespaces: destination.tablespaces,
      walDir: destination.walDir,
      hasEnded: false,
    };
    const realWalDir = destination.walDir && (await resolveExisting(destination.walDir)).real;
    try {
      // One that lies inside needs no marker of its own, and in pg_tblspc a server would trip over it.
      for (const directory of new Set(reals.filter((real) => real === entry.dir || !isWithin(real, entry.dir)))) {
        const mayResume =
          destination.delta !== null ||
          (directory === realWalDir && (await readMarker(directory))?.entries.at(-1)?.dir === entry.dir);
        await this.#mark(directory, entry, mayResume);
        // A server, or another restore, may have come since the directory was looked at.
        if (mayResume) await refuseServer(directory);
        else await refuseStrangers(directory, reals);
        await syncDirectory(directory);
        await syncAncestors(directory);
      }
    } catch (error) {
      for (const held of this.#held.splice(0)) await (held.isNew ? remove(held) : giveUp(held));
      throw error;
    }
    // A touch that fails does no harm here, and whatever is wrong with the disk will fail a write too.
    const touch = ({ file }: Held): Promise<void> => file.utimes(new Date(), new Date());
    this.#job.every(HEARTBEAT_MS, () => Promise.allSettled(this.#held.map(touch)));
    this.#job.aftermath = destination.delta
      ? `the restore into ${destination.dir} is unfinished, and --delta resumes it, given the same target`
      : `the restore is unfinished: keep its target and add --delta to resume it, or first empty ${directories.join(' and ')}`;
  }

  /** Removes the markers: those of the tablespaces before `commit`, and that of the directory itself after it. */
  async release(commit: () => Promise<void>): Promise<void> {
    for (const held of this.#held.splice(1)) await remove(held);
    await commit();
    for (const held of this.#held.splice(0)) {
      await unmark(held);
      this.#job.aftermath = `every file was restored into ${held.directory}, so there is nothing to resume`;
      await syncDirectory(held.directory);
    }
  }

  async #mark(directory: string, entry: LockEntry, mayResume: boolean): Promise<void> {
    const before = mayResume ? await readMarker(directory) : null;
    refuseRunning(directory, before);
    const file = await open(markerIn(directory), before ? APPEND : APPEND | O_CREAT | O_EXCL, 0o644).catch(
      (error: unknown) => {
        if (hasCode(error, 'EEXIST')) refuseOccupied(directory, [UNFINISHED_MARKER], 'choose an empty directory');
        throw fileError(error, `restore into ${directory}`);
      },
    );
    const held = { directory, file, entry, isNew: !before };
    this.#held.push(held);
    await file.appendFile(`${before ? '' : NOTICE}${lineOf(entry)}`);
    await file.sync();

    // Appends are atomic, so of two that take over at once, both see whose line came first.
    const entries = (await readMarker(directory))?.entries ?? [];
    const position = entries.findIndex(({ id }) => id === entry.id);
    const rivals = entries.slice(before?.entries.length ?? 0, Math.max(position, 0));
    held.isNew &&= rivals.length === 0;
    refuseRunning(directory, { entries: rivals, touchedAtMs: Date.now() });
  }
}

async function refuseStrangers(directory: string, reals: readonly string[]): Promise<void> {
  const isOurs = (name: string): boolean =>
    name === UNFINISHED_MARKER || reals.some((real) => isWithin(real, join(directory, name)));
  const strangers = (await readdir(encodePath(directory))).filter((name) => !isOurs(name));
  refuseOccupied(directory, strangers, 'something else has just written there; choose an empty directory');
}

// A program that calls the library lives on after a failed restore, so its process id would keep the lock alive.
async function giveUp({ file, entry }: Held): Promise<void> {
  await file.appendFile(lineOf({ ...entry, hasEnded: true })).finally(() => file.close());
}

async function remove(held: Held): Promise<void> {
  await unmark(held);
  await syncDirectory(held.directory);
}

async function unmark({ directory, file }: Held): Promise<void> {
  await file.close();
  await rm(markerIn(directory), { force: true });
}

// The line before it may have been cut short.
function lineOf(entry: LockEntry): string {
  return `\n${JSON.stringify(entry)}\n`;
}

function markerIn(directory: string): Buffer {
  return encodePath(join(directory, UNFINISHED_MARKER));
}
