// A piece is of use only if all that precedes it is archived, so the service does not wait for archive_command.
import { join } from 'node:path';
import { WalArchive } from '../../archive/archive.js';
import { tearIn } from '../../archive/continuity.js';
import { folderOf } from '../../archive/folder.js';
import { Lineage } from '../../archive/lineage.js';
import { segmentOn } from '../../archive/segments.js';
import { WalStream } from '../../archive/stream/stream.js';
import { BackupError, hasCode, messageOf } from '../../common/errors.js';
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
import type { OpenedRepository } from '../../repository/open.js';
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
  readonly #optional: boolean;
  readonly #archive: WalArchive;
  readonly #streamed: StreamedCluster;
  readonly #encoder: WalEncoder;
  readonly #warn: (warning: string) => void;

  constructor(
    { repository, optional }: OpenedRepository,
    streamed: StreamedCluster,
    encoder: WalEncoder,
    warn: (warning: string) => void,
  ) {
    this.#repository = repository;
    this.#optional = optional;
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
    const nameAt = (startLsn: bigint): string => segmentOn(lineage, startLsn, control.walSegmentSize).name;
    const files = (listNames(join(dir, 'pg_wal')) ?? []).sort();
    const earlier = files.flatMap((name) => {
      const startLsn = parseSegmentName(name, control.walSegmentSize)?.startLsn ?? open.startLsn;
      return startLsn < open.startLsn && name === nameAt(startLsn) ? { name, previous: nameAt(startLsn - size) } : [];
    });
    const folders = new Set(
      [open.name, nameAt(open.startLsn - size), ...earlier.flatMap(({ name, previous }) => [name, previous])].map(
        folderOf,
      ),
    );
    const listing = await (await this.#archive.open()).list(({ name }) => folders.has(name));
    if (listing.has(open.name) && !markerOf(dir, open.name) && files.includes(open.name)) {
      throw new BackupError('WAL_CONFLICT', `${open.name} is archived already, and this server is still writing it`, {
        hint: 'another server archives as this source, or this one was put back to a snapshot; stop the wrong one, or give each its own --source',
      });
    }
    const histories = files.filter((name) => isHistoryName(name) && lineage.endOf(timelineOf(name)) !== undefined);
    const from = earlier.findLastIndex(({ previous }) => listing.has(previous));
    const isDone = ({ name }: { name: string }): boolean =>
      timelineOf(name) === open.timeline && markerOf(dir, name)?.status === 'done';
    const isJoined = from >= 0 || listing.has(nameAt(open.startLsn - size));
    // An optional repository may miss any segment, and the next push fills that in.
    const done = isJoined || this.#optional ? undefined : earlier.findLast(isDone)?.name;
    await this.#refuseElsewhere(listing.isEmpty, done);
    await this.#warnOfAbandoned(lineage);
    const isLacking = (name: string, at: number): boolean =>
      markerOf(dir, name)?.status === 'ready' || (from >= 0 && at >= from && !listing.has(name));
    return [...histories.filter((name) => !listing.has(name)), ...earlier.map(({ name }) => name).filter(isLacking)];
  }

  /** WAL that no backup leads to must never pass for safe. `done` is what archive_command has dealt with, and is not here. */
  async #refuseElsewhere(isEmpty: boolean, done: string | undefined): Promise<void> {
    const { source, cluster } = this.#streamed;
    const { url } = this.#repository.storage;
    const hint = 'give the --repo and --source that archive_command has';
    if (!isEmpty && done) {
      const message = `archive_command does not archive to ${url} as ${source}: ${done} is not there`;
      throw new BackupError('SOURCE_NOT_FOUND', message, {
        hint: `${hint}; if it has only just begun to, take a backup`,
      });
    }
    if (!isEmpty || (await this.#repository.listBackups(source)).length > 0) return;
    const sources = new Set((await this.#repository.listBackups()).map((backup) => backup.source));
    const others = [...sources].filter((other) => other.split('.')[0] === cluster.control.systemId);
    const instead = others.length > 0 ? `, and has this cluster only as ${others.join(', ')}` : '';
    throw new BackupError('SOURCE_NOT_FOUND', `${url} has no backup and no WAL of ${source}${instead}`, {
      hint: others.length > 0 ? `${hint}; a name is the part after the first dot` : `${hint}, or take the first backup`,
    });
  }

  /** A standby that is promoted may lack commits that the old primary had stored, and even acknowledged. */
  async #warnOfAbandoned(lineage: Lineage): Promise<void> {
    const { source, cluster } = this.#streamed;
    const parent = lineage.ancestorsOf(lineage.timeline).at(-1);
    if (!parent) return;
    const stream = await new WalStream(this.#repository, source, cluster.version).open();
    const last = stream.segments.findLast((name) => timelineOf(name) === parent.timeline);
    const segment = last && parseSegmentName(last, cluster.control.walSegmentSize);
    if (!segment || stream.segments.some((name) => timelineOf(name) === lineage.timeline)) return;
    const end = (await stream.piecesOf(last)).reduce((furthest, piece) => Math.max(furthest, piece.end), 0);
    const bytes = segment.startLsn + BigInt(end) - parent.endLsn;
    if (bytes <= 0n) return;
    this.#warn(
      `timeline ${parent.timeline} has ${bytes} bytes of WAL that this server never got; ` +
        `\`direct-backup restore --timeline ${parent.timeline}\` gives a copy with any commits in them`,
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
