import { randomUUID } from 'node:crypto';
import { constants, type FileHandle, open, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { fileError, hasCode } from '../errors.js';
import { resolveExisting } from '../host/resolve-existing.js';
import { syncAncestors } from '../io/ancestor-sync.js';
import { encodePath, isWithin } from '../io/path-bytes.js';
import { syncDirectory } from '../io/whole-file.js';
import type { Job } from '../pipeline/job.js';
import type { Summary } from '../repository/manifest.js';
import { refuseServer } from './delta-target.js';
import { type Destination, directoriesOf, refuseOccupied } from './destination.js';
import {
  type Claim,
  HEARTBEAT_MS,
  readMarker,
  refuseRunning,
  thisProcess,
  UNFINISHED_MARKER,
} from './unfinished-marker.js';

const { O_APPEND, O_CREAT, O_EXCL, O_NOFOLLOW, O_WRONLY } = constants;
const APPEND = O_WRONLY | O_APPEND | O_NOFOLLOW;
const NOTICE = 'A restore into this directory has not finished. `direct-backup restore --delta` resumes it.';

interface Held {
  readonly directory: string;
  readonly file: FileHandle;
  readonly claim: Claim;
  /** Whether the marker is this restore's alone, and so goes if the restore cannot begin. */
  isNew: boolean;
}

/** One restore's hold on its directories, by a marker in each. If the job fails, the markers stay and say so. */
export class Claims {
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
  async take(destination: Destination, { id, postgres }: Summary): Promise<void> {
    const directories = directoriesOf(destination);
    const reals = await Promise.all(directories.map(async (directory) => (await resolveExisting(directory)).real));
    const claim: Claim = {
      id: randomUUID(),
      holder: thisProcess(),
      backup: id,
      systemId: postgres?.systemId ?? null,
      dir: (await resolveExisting(destination.dir)).real,
      tablespaces: destination.tablespaces,
      hasEnded: false,
    };
    try {
      // One that lies inside needs no marker of its own, and in pg_tblspc a server would trip over it.
      for (const directory of new Set(reals.filter((real) => real === claim.dir || !isWithin(real, claim.dir)))) {
        await this.#mark(directory, claim, destination.delta !== null);
        // A server, or another restore, may have come since the directory was looked at.
        if (destination.delta) await refuseServer(directory);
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
    for (const held of this.#held.splice(0)) await remove(held);
  }

  async #mark(directory: string, claim: Claim, mayResume: boolean): Promise<void> {
    const before = mayResume ? await readMarker(directory) : null;
    refuseRunning(directory, before);
    const file = await open(markerIn(directory), before ? APPEND : APPEND | O_CREAT | O_EXCL, 0o644).catch(
      (error: unknown) => {
        if (hasCode(error, 'EEXIST')) refuseOccupied(directory, [UNFINISHED_MARKER], 'choose an empty directory');
        throw fileError(error, `restore into ${directory}`);
      },
    );
    const held = { directory, file, claim, isNew: !before };
    this.#held.push(held);
    await file.appendFile(`${before ? '' : NOTICE}${lineOf(claim)}`);
    await file.sync();

    // Appends are atomic, so of two that take over at once, both see whose line came first.
    const claims = (await readMarker(directory))?.claims ?? [];
    const position = claims.findIndex(({ id }) => id === claim.id);
    const rivals = claims.slice(before?.claims.length ?? 0, Math.max(position, 0));
    held.isNew &&= rivals.length === 0;
    refuseRunning(directory, { claims: rivals, touchedAtMs: Date.now() });
  }
}

async function refuseStrangers(directory: string, reals: readonly string[]): Promise<void> {
  const isOurs = (name: string): boolean =>
    name === UNFINISHED_MARKER || reals.some((real) => isWithin(real, join(directory, name)));
  const strangers = (await readdir(encodePath(directory))).filter((name) => !isOurs(name));
  refuseOccupied(directory, strangers, 'something else has just written there; choose an empty directory');
}

// A program that calls the library lives on after a failed restore, so its process id would keep the claim alive.
async function giveUp({ file, claim }: Held): Promise<void> {
  await file.appendFile(lineOf({ ...claim, hasEnded: true })).finally(() => file.close());
}

async function remove({ directory, file }: Held): Promise<void> {
  await file.close();
  await rm(markerIn(directory), { force: true });
  await syncDirectory(directory);
}

// The line before it may have been cut short.
function lineOf(claim: Claim): string {
  return `\n${JSON.stringify(claim)}\n`;
}

function markerIn(directory: string): Buffer {
  return encodePath(join(directory, UNFINISHED_MARKER));
}
