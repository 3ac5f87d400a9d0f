import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { WalArchive } from '../../../../archive/archive.js';
import { findInherited } from '../../../../archive/inherited.js';
import {
  addOrWarn,
  compareWal,
  copyMissing,
  fromArchive,
  fromPgWal,
  hashIfReadable,
} from '../../../../archive/sync.js';
import { hash128 } from '../../../../codec/hash.js';
import { BackupError, hasCode } from '../../../../common/errors.js';
import { linkStatus } from '../../../../common/live-files.js';
import { readWholeFile } from '../../../../io/whole-file.js';
import type { MirrorArchive } from '../../../../mirrors/mirror-set.js';
import { onEach } from '../../../../mirrors/write-all.js';
import type { DataDirectory } from '../../../../postgres/data-directory.js';
import { markerOf } from '../../../../postgres/wal/archive-status.js';
import { parseSegmentName, segmentName, type WalSegment } from '../../../../postgres/wal/segment.js';
import { historyName, readAncestors } from '../../../../postgres/wal/timeline-history.js';
import type { SourceOptions } from '../source.js';

/** An archiver that keeps up has stored the last segment by then. */
const ARCHIVER_WAIT_MS = 2000;
const POLL_INTERVAL_MS = 20;
const LOOKUPS_IN_FLIGHT = 16;

export interface HeldArchive extends MirrorArchive {
  readonly held: ClusterArchive;
}

interface Parts extends Pick<SourceOptions, 'signal' | 'warn' | 'admit'> {
  readonly cluster: DataDirectory;
}

/** A running cluster's archives in all of a push's repositories. Trouble with one fails only that repository. */
export class ClusterArchives {
  readonly #all: readonly HeldArchive[];
  readonly #parts: Parts;

  constructor(mirrors: readonly MirrorArchive[], parts: Parts) {
    this.#parts = parts;
    this.#all = mirrors.map((mirror) => {
      const others = (): WalArchive[] =>
        this.working.flatMap(({ job, archive }) => (job === mirror.job ? [] : archive));
      return { ...mirror, held: new ClusterArchive(mirror.archive, others, parts) };
    });
  }

  get working(): HeldArchive[] {
    return this.#all.filter(({ job }) => !job.signal.aborted);
  }

  /** The results of those that still work afterwards. */
  async each<Result>(
    step: (archive: ClusterArchive) => Promise<Result>,
    among: readonly HeldArchive[] = this.#all,
  ): Promise<Map<HeldArchive, Result>> {
    const results = await onEach(this.#parts, among, async (one) => [one, await step(one.held)] as const);
    return new Map(results.filter((result) => result !== null).filter(([{ job }]) => !job.signal.aborted));
  }

  /**
   * Gets `segments` into every archive, and returns how many of them, from the first on, are there. With no slot, pg_wal
   * may have lost what the archiver is done with, so an archive that cannot keep up with the others drops out.
   */
  async complete(segments: readonly WalSegment[]): Promise<number> {
    const counts = await this.each((archive) => archive.complete(segments));
    const most = Math.max(0, ...counts.values());
    for (const [{ job, url }, count] of counts) {
      if (count === most) continue;
      const message = `the archive in ${url} lacks WAL that this backup needs, and it could not be added`;
      job.fail(new BackupError('WAL_MISSING', message, { hint: 'see the warnings, then run the backup again' }));
    }
    return most;
  }
}

/** Holds a running cluster's pg_wal against its archive, and stores what the archive lacks. */
export class ClusterArchive {
  readonly #archive: WalArchive;
  readonly #others: () => readonly WalArchive[];
  readonly #parts: Parts;
  readonly #walDir: string;
  readonly #segmentBytes: number;

  /** `others` gives the archives in the push's other repositories that still work. */
  constructor(archive: WalArchive, others: () => readonly WalArchive[], parts: Parts) {
    this.#others = others;
    this.#archive = archive;
    this.#parts = parts;
    this.#walDir = join(parts.cluster.dir, 'pg_wal');
    this.#segmentBytes = parts.cluster.control.walSegmentSize;
  }

  /** Whether the archive has pg_wal's very file. A damaged one is no proof. `recycled`: only the archive has the file. */
  async compare(name: string): Promise<'same' | 'different' | 'absent' | 'recycled'> {
    try {
      const info = await this.#archive.readInfo(name);
      if (!info) return 'absent';
      if (parseSegmentName(name, this.#segmentBytes)) await this.#parts.admit?.(this.#segmentBytes);
      const { io } = this.#parts.cluster;
      const content = await readWholeFile(join(this.#walDir, name), { maxBytes: this.#segmentBytes, io });
      return compareWal(hash128(content).toString('hex'), info.hash) === 'same' ? 'same' : 'different';
    } catch (error) {
      if (hasCode(error, 'ENOENT', 'PATH_NOT_FOUND')) return 'recycled';
      if (hasCode(error, 'OBJECT_DAMAGED')) return 'different';
      throw error;
    }
  }

  /** How many of `segments`, from the first on, the archive has just as pg_wal has them. */
  async countSame(segments: readonly WalSegment[]): Promise<number> {
    for (const [index, segment] of segments.entries()) {
      if ((await this.compare(this.#nameOf(segment))) !== 'same') return index;
    }
    return segments.length;
  }

  /**
   * Gets `segments` into the archive, for a server that is known to archive there. Returns how many, from the first
   * on, are there: all, unless one could not be stored.
   */
  async complete(segments: readonly WalSegment[]): Promise<number> {
    const names = segments.map((segment) => this.#nameOf(segment));
    const deadlineMs = performance.now() + ARCHIVER_WAIT_MS;
    while (names.slice(-1).some((name) => this.#statusOf(name) !== 'done') && performance.now() < deadlineMs) {
      await sleep(POLL_INTERVAL_MS, undefined, { signal: this.#parts.signal });
    }
    for (let at = 0; at < names.length; at += LOOKUPS_IN_FLIGHT) {
      const batch = names.slice(at, at + LOOKUPS_IN_FLIGHT);
      const arrived = await Promise.all(batch.map((name) => this.#hasArrived(name)));
      for (const [index, name] of batch.entries()) {
        if (!arrived[index] && !(await this.#rescue(name))) return at + index;
      }
    }
    return names.length;
  }

  /** Stores the history of `timeline` and of its ancestors. False when the archive is left without the former. */
  async storeHistory(timeline: number): Promise<boolean> {
    if (timeline === 1) return true;
    for (const ancestor of await readAncestors(this.#parts.cluster.dir, timeline)) {
      const name = historyName(ancestor.timeline);
      if (linkStatus(join(this.#walDir, name))) await this.#store(name);
    }
    const name = historyName(timeline);
    return (await this.compare(name)) === 'recycled' || this.#store(name);
  }

  /** Stores what an old primary had not archived, as far as pg_wal has it, in case `wal-push` did not at the promotion. */
  async storeAncestors(timeline: number): Promise<void> {
    for (const name of await findInherited(this.#parts.cluster, timeline)) {
      // The old primary's copy can differ in bytes that mean nothing, so one that is there is not compared.
      if (!(await this.#has(name))) await this.#store(name);
    }
  }

  // Of a file that the server is done with, archive_command has found that a required archive holds these very bytes.
  // An optional one may hold others, which shows as a disagreement.
  async #hasArrived(name: string): Promise<boolean> {
    if (this.#statusOf(name) === 'ready') return false;
    const theirs = this.#others().map((other) => hashIfReadable(other, name));
    const hash = await this.#hashOf(name);
    return hash !== null && (await Promise.all(theirs)).every((other) => compareWal(hash, other) !== 'different');
  }

  async #rescue(name: string): Promise<boolean> {
    // Only a marker says that a segment is complete. Both vanish when the archiver and a checkpoint get there first.
    if (this.#statusOf(name) !== null && (await this.#store(name))) return true;
    if (this.#statusOf(name) !== null) return false;
    if (await this.#has(name)) return this.#hasArrived(name);
    return (await copyMissing([name], this.#others().map(fromArchive), this.#archive)).length > 0;
  }

  async #has(name: string): Promise<boolean> {
    return (await this.#hashOf(name)) !== null;
  }

  async #hashOf(name: string): Promise<string | null> {
    try {
      return (await this.#archive.readInfo(name))?.hash ?? null;
    } catch (error) {
      if (hasCode(error, 'OBJECT_DAMAGED')) return null;
      throw error;
    }
  }

  #store(name: string): Promise<boolean> {
    const { cluster, admit, warn } = this.#parts;
    return addOrWarn(name, fromPgWal(cluster, admit).send(name, this.#archive), warn);
  }

  #statusOf(name: string): 'ready' | 'done' | null {
    return markerOf(this.#parts.cluster.dir, name)?.status ?? null;
  }

  #nameOf(segment: WalSegment): string {
    return segmentName(segment, this.#segmentBytes);
  }
}
