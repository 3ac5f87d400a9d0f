// A piece is of use only if all that precedes it is archived, so the service does not wait for archive_command.
import { join } from 'node:path';
import { WalArchive } from '../../archive/archive.js';
import { tearIn } from '../../archive/continuity.js';
import { folderOf } from '../../archive/folder.js';
import { Lineage } from '../../archive/lineage.js';
import { BackupError, hasCode, messageOf, usageError } from '../../common/errors.js';
import { listNames } from '../../common/live-files.js';
import { markerOf } from '../../postgres/wal/archive-status.js';
import {
  isHistoryName,
  parseSegmentName,
  segmentName,
  segmentsBetween,
  timelineOf,
} from '../../postgres/wal/segment.js';
import { readAncestors } from '../../postgres/wal/timeline-history.js';
import type { Repository } from '../../repository/repository.js';
import { checkContinuity } from '../wal-push/neighbours.js';
import { refuseSealedCopy } from '../wal-push/sealed-copy.js';
import type { WalEncoder } from './encoder.js';
import type { OpenSegment } from './open-segment.js';
import type { StreamedCluster } from './reception.js';

const REMEMBERED_MAX = 16;

/** Archives the finished files of one reception in one repository, in order. */
export class ArchiveFiller {
  /** Every earlier segment has been seen to. */
  reached: OpenSegment | null = null;
  /** The latest segments of which the archive is known to have the very content. */
  readonly archived: string[] = [];
  readonly #repository: Repository;
  readonly #archive: WalArchive;
  readonly #streamed: StreamedCluster;
  readonly #encoder: WalEncoder;
  readonly #warn: (warning: string) => void;

  constructor(repository: Repository, streamed: StreamedCluster, encoder: WalEncoder, warn: (warning: string) => void) {
    this.#repository = repository;
    this.#archive = new WalArchive(repository, streamed.source, streamed.cluster.version);
    this.#streamed = streamed;
    this.#encoder = encoder;
    this.#warn = (warning) => warn(`in ${repository.storage.url}, ${warning}`);
  }

  async fillUpTo(open: OpenSegment): Promise<void> {
    const { cluster } = this.#streamed;
    const { walSegmentSize } = cluster.control;
    await this.#repository.mustExist();
    await refuseSealedCopy(this.#archive, cluster, open.name);
    const names = this.reached
      ? segmentsBetween(open.timeline, this.reached.startLsn, open.startLsn, walSegmentSize).map((segment) =>
          segmentName(segment, walSegmentSize),
        )
      : await this.#findLacking(open);
    for (const name of names) await this.#add(name, open.timeline);
    this.reached = open;
  }

  /** The history files, what waits for the archiver, and the segments since the last that the archive has. */
  async #findLacking(open: OpenSegment): Promise<string[]> {
    const { dir, control } = this.#streamed.cluster;
    const size = BigInt(control.walSegmentSize);
    const lineage = new Lineage(open.timeline, await readAncestors(dir, open.timeline));
    const nameAt = (startLsn: bigint): string =>
      segmentName({ timeline: lineage.timelineOfSegment(startLsn + size), startLsn }, control.walSegmentSize);
    const files = (listNames(join(dir, 'pg_wal')) ?? []).sort();
    const earlier = files.flatMap((name) => {
      const startLsn = parseSegmentName(name, control.walSegmentSize)?.startLsn ?? open.startLsn;
      return startLsn < open.startLsn && name === nameAt(startLsn) ? { name, previous: nameAt(startLsn - size) } : [];
    });
    const folders = new Set([open.name, ...earlier.flatMap(({ name, previous }) => [name, previous])].map(folderOf));
    const listing = await (await this.#archive.open()).list(({ name }) => folders.has(name));
    if (listing.isEmpty) await this.#refuseUnnamed();
    if (listing.has(open.name) && !markerOf(dir, open.name) && files.includes(open.name)) {
      throw new BackupError('WAL_CONFLICT', `${open.name} is archived already, and this server is still writing it`, {
        hint: 'another server archives as this source, or this one was put back to a snapshot; stop the wrong one, or give each its own --source',
      });
    }
    const histories = files.filter((name) => isHistoryName(name) && lineage.endOf(timelineOf(name)) !== undefined);
    const from = earlier.findLastIndex(({ previous }) => listing.has(previous));
    const isLacking = (name: string, at: number): boolean =>
      markerOf(dir, name)?.status === 'ready' || (from >= 0 && at >= from && !listing.has(name));
    return [...histories.filter((name) => !listing.has(name)), ...earlier.map(({ name }) => name).filter(isLacking)];
  }

  /** Without its name, the stream of a named source would go where no backup leads. */
  async #refuseUnnamed(): Promise<void> {
    const { source } = this.#streamed;
    const sources = new Set((await this.#repository.listBackups()).map((backup) => backup.source));
    const named = [...sources].filter((other) => other.startsWith(`${source}.`));
    if (sources.has(source) || named.length === 0) return;
    throw usageError(
      `${this.#repository.storage.url} has this cluster only as ${named.join(', ')}`,
      'give the --source that archive_command has; a name is the part after the first dot',
    );
  }

  async #add(name: string, timeline: number): Promise<void> {
    const { cluster } = this.#streamed;
    const isWaiting = (): boolean => markerOf(cluster.dir, name)?.status === 'ready';
    // An old primary's copy of a segment can differ in bytes that mean nothing, so that is not compared.
    if ((timelineOf(name) !== timeline || !isWaiting()) && (await this.#archive.readInfo(name))) return;
    try {
      await this.#encoder.withFile(this.#streamed, name, async ({ file, encoded }) => {
        const checking = checkContinuity(this.#archive, cluster, file, this.#warn).catch(() => {});
        await this.#archive.store(encoded);
        await checking;
        // The server's log is to hear of a tear, so wal-push is left to find that too.
        const tear = tearIn(name, file.summary);
        if (tear) this.#warn(tear);
        else if (this.archived.push(name) > REMEMBERED_MAX) this.archived.shift();
      });
    } catch (error) {
      // Once archive_command has dealt with a segment, the server may recycle it.
      if (isWaiting() || !hasCode(error, 'PATH_NOT_FOUND', 'WAL_INVALID')) throw error;
      if (!(await this.#archive.readInfo(name))) this.#warn(`${name} is missing: ${messageOf(error)}`);
    }
  }
}
