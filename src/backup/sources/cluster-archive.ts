import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { hash128 } from '../../codec/hash.js';
import { hasCode, messageOf } from '../../errors.js';
import { linkStatus, listNames } from '../../io/live-files.js';
import { readWholeFile } from '../../io/whole-file.js';
import { markerOf } from '../../postgres/archive-status.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { historyName, readAncestors } from '../../postgres/timeline-history.js';
import { parseSegmentName, segmentName, segmentState, type WalSegment } from '../../postgres/wal-segment.js';
import { OfflineReadError } from '../../storage/objects.js';
import type { WalArchive } from '../../wal/wal-archive.js';
import { copyWalFile } from '../../wal/wal-copy.js';
import type { SourceOptions } from './source-options.js';

/** An archiver that keeps up has stored the last segment by then. */
const ARCHIVER_WAIT_MS = 2000;
const POLL_INTERVAL_MS = 20;
const LOOKUPS_IN_FLIGHT = 16;
/** What is wrong with one file, here or there, as opposed to a store or a disk that fails. */
const FILE_FAULTS = ['WAL_CONFLICT', 'WAL_INVALID', 'OBJECT_DAMAGED', 'PATH_NOT_FOUND'];

interface Parts extends Pick<SourceOptions, 'signal' | 'warn' | 'admit'> {
  readonly cluster: DataDirectory;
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

  /** A name alone proves nothing, because clones write the same names. `recycled`: only the archive has the file. */
  async compare(name: string): Promise<'same' | 'different' | 'absent' | 'recycled'> {
    try {
      const info = await this.#archive.readInfo(name);
      if (!info) return 'absent';
      await this.#admit(name);
      const { io } = this.#parts.cluster;
      const content = await readWholeFile(join(this.#walDir, name), { maxBytes: this.#segmentBytes, io });
      return hash128(content).toString('hex') === info.hash ? 'same' : 'different';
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

  /**
   * A promoted standby never archives the WAL that it only received, so what its old primary had not archived yet is
   * a gap. This fills it as far as pg_wal can. The segment of the fork itself goes on under the new timeline's name.
   */
  async storeAncestors(timeline: number): Promise<void> {
    const ancestors = await readAncestors(this.#parts.cluster.dir, timeline);
    for (const name of listNames(this.#walDir) ?? []) {
      const segment = parseSegmentName(name, this.#segmentBytes);
      if (!segment) continue;
      const endLsn = segment.startLsn + BigInt(this.#segmentBytes);
      const owner = ancestors.find((ancestor) => endLsn <= ancestor.endLsn);
      if (owner?.timeline !== segment.timeline || this.#statusOf(name) === null) continue;
      if ((await segmentState(this.#parts.cluster, segment)) !== 'valid') continue;
      // The old primary's copy can differ in bytes that mean nothing, so one that is there is not compared.
      if (!(await this.#has(name))) await this.#store(name);
    }
  }

  // Of a file that the server is done with, archive_command has found that a required archive holds these very bytes.
  // An optional one may hold others, which shows as a disagreement.
  async #hasArrived(name: string): Promise<boolean> {
    if (this.#statusOf(name) === 'ready') return false;
    const theirs = this.#others().map(async (other) => (await other.readInfo(name).catch(() => null))?.hash);
    const hash = await this.#hashOf(name);
    return hash !== null && (await Promise.all(theirs)).every((other) => other === undefined || other === hash);
  }

  async #rescue(name: string): Promise<boolean> {
    // Only a marker says that a segment is complete. Both vanish when the archiver and a checkpoint get there first.
    if (this.#statusOf(name) !== null && (await this.#store(name))) return true;
    if (this.#statusOf(name) !== null) return false;
    if (await this.#has(name)) return this.#hasArrived(name);
    for (const other of this.#others()) {
      const copying = copyWalFile(other, this.#archive, name);
      if (await copying.then(Boolean, () => false)) return true;
    }
    return false;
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

  async #store(name: string): Promise<boolean> {
    await this.#admit(name);
    try {
      await this.#archive.storeFrom(this.#parts.cluster, join(this.#walDir, name));
      return true;
    } catch (error) {
      if (!hasCode(error, ...FILE_FAULTS) && !(error instanceof OfflineReadError)) throw error;
      this.#parts.warn(`could not add ${name} to the WAL archive: ${messageOf(error)}`);
      return false;
    }
  }

  async #admit(name: string): Promise<void> {
    if (parseSegmentName(name, this.#segmentBytes)) await this.#parts.admit?.(this.#segmentBytes);
  }

  #statusOf(name: string): 'ready' | 'done' | null {
    return markerOf(this.#parts.cluster.dir, name)?.status ?? null;
  }

  #nameOf(segment: WalSegment): string {
    return segmentName(segment, this.#segmentBytes);
  }
}
