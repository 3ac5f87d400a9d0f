import { join } from 'node:path';
import { WalArchive } from '../../../archive/archive.js';
import { assembleSegment } from '../../../archive/stream/assemble.js';
import type { PieceStore } from '../../../archive/stream/stream.js';
import { BackupError, hasCode } from '../../../common/errors.js';
import { linkStatus, listNames } from '../../../common/live-files.js';
import { shellWord } from '../../../common/text.js';
import { readWholeFile } from '../../../io/whole-file.js';
import type { Job } from '../../../job/job.js';
import { MirroredBackup } from '../../../mirrors/backup.js';
import type { Repositories } from '../../../mirrors/first-answer.js';
import { openPieces } from '../../../mirrors/pieces.js';
import { findHolds, readAutoFile } from '../../../postgres/config/seal.js';
import type { DataDirectory } from '../../../postgres/data-directory.js';
import { digestSegment } from '../../../postgres/wal/digest.js';
import { parseLsn } from '../../../postgres/wal/lsn.js';
import { LONG_HEADER, PAGE_HEADER, USUAL_WAL_PAGE_BYTES } from '../../../postgres/wal/page-header.js';
import { RECORD_HEADER } from '../../../postgres/wal/record.js';
import { WalRecordList, walkSegment } from '../../../postgres/wal/record-list.js';
import {
  isHistoryName,
  parseSegmentName,
  segmentName,
  segmentState,
  type WalSegment,
} from '../../../postgres/wal/segment.js';
import { readAncestors } from '../../../postgres/wal/timeline-history.js';
import { ClosingFiles } from '../../../recovery/closing-files.js';
import type { Summary } from '../../../repository/format/manifest.js';
import type { SourceIdentity } from '../../../repository/format/source-identity.js';
import type { OpenedRepository } from '../../../repository/open.js';
import type { Repository } from '../../../repository/repository.js';
import { repositoryWords } from '../recovery/restore-command.js';
import { type DeltaTarget, refuseOther } from './inspect.js';

/** The high byte of every version's page magic. */
const MAGIC_FAMILY = 0xd1;
const TIMELINES_TRIED_MAX = 100;
/** More files than this are archived by a loop, which is shorter to read. */
const SEPARATE_COMMANDS_MAX = 4;
const DISCARD = 'add --discard-wal to lose it';

interface WalCheck {
  readonly target: DeltaTarget;
  /** The target, with the backup's pg_control. */
  readonly expected: DataDirectory;
  readonly repositories: Repositories;
  readonly summary: Summary;
  readonly closing: ClosingFiles;
  readonly discardWal: boolean;
}

type State = 'kept' | 'absent' | 'conflicting';

interface LocalSegment extends WalSegment {
  readonly name: string;
}

/**
 * Fails if the target's pg_wal holds WAL of which no repository has a copy. Only content counts: archive_status may
 * speak of another archive, and a segment keeps its name while it grows.
 */
export async function checkTargetWal(job: Job, check: WalCheck): Promise<void> {
  const { target, expected, repositories, summary } = check;
  const cluster = { ...expected, control: target.control ?? expected.control };
  const names = (listNames(join(cluster.dir, 'pg_wal')) ?? []).filter((name) =>
    linkStatus(pathOf(cluster, name))?.isFile(),
  );
  const named = names.flatMap((name) => {
    const segment = parseSegmentName(name, cluster.control.walSegmentSize);
    return segment ? [{ ...segment, name }] : [];
  });
  const written = [];
  for (const segment of named) if ((await segmentState(cluster, segment)) === 'valid') written.push(segment);
  if (written.length === 0 && named[0]) await refuseForeign(cluster, named[0], summary);

  const archiveOf = (repository: Repository): WalArchive =>
    new WalArchive(repository, summary.source.id, cluster.version);
  const copies = new Copies(check, archiveOf);
  const [absent, conflicting]: [string[], string[]] = [[], []];
  for (const segment of written) {
    job.signal.throwIfAborted();
    const state = await copies.compare(cluster, segment);
    if (state !== 'kept') (state === 'absent' ? absent : conflicting).push(segment.name);
  }
  if (absent.length + conflicting.length === 0) return;
  const wal = describeWal([...absent, ...conflicting]);
  if (check.discardWal) return job.warn(`discarding ${wal}, which the repository does not have`);
  // Recovery finds a timeline by its history file.
  const histories = [];
  for (const name of names.filter(isHistoryName)) {
    const infos = await repositories.each((repository) => archiveOf(repository).readInfo(name));
    if ([...infos.values()].includes(null)) histories.push(name);
  }
  const opened = repositories.opened.filter((_, number) => repositories.failover.isLive(number));
  const isSealed = await isSealedCopy(target.dir);
  const url = opened.map(({ repository }) => repository.storage.url).join(' or ');
  const message = `a delta restore into ${target.dir} would destroy WAL that is not in ${url}: ${wal}`;
  const hint = hintFor({ target, opened, source: summary.source, isSealed, absent, conflicting, histories });
  throw new BackupError('WAL_UNARCHIVED', message, { hint });
}

/** Whether its WAL is that of a copy which nobody has made the original, by `adopt` or by turning archiving on. */
async function isSealedCopy(dir: string): Promise<boolean> {
  const holds = findHolds(await readAutoFile(dir));
  const archiving = holds.find(({ name }) => name === 'archive_mode');
  // A sealed standby has its primary's WAL, until it is promoted.
  return archiving ? archiving.isInForce : holds.length > 0 && !linkStatus(join(dir, 'standby.signal'));
}

/** The copies of WAL that the repositories have: in their archives, streamed, and carried by their backups. */
class Copies {
  readonly #check: WalCheck;
  readonly #archiveOf: (repository: Repository) => WalArchive;
  #pieces: Promise<PieceStore> | undefined;
  #otherBackups: Promise<{ summary: Summary; open(): Promise<ClosingFiles> }[]> | undefined;

  constructor(check: WalCheck, archiveOf: (repository: Repository) => WalArchive) {
    this.#check = check;
    this.#archiveOf = archiveOf;
  }

  /** `conflicting` means that an archive has something else under the segment's name. */
  async compare(cluster: DataDirectory, segment: LocalSegment): Promise<State> {
    const local = await readSegment(cluster, segment.name);
    const state = await this.#compare(cluster, segment, local);
    const inherited = state === 'kept' ? null : await inheritedPart(cluster, segment, local);
    if (!inherited) return state;
    if (inherited.content === null) return 'kept';
    for (const timeline of inherited.timelines) {
      const name = segmentName({ ...segment, timeline }, local.length);
      if ((await this.#compare(cluster, { ...segment, timeline, name }, inherited.content)) === 'kept') return 'kept';
    }
    return state;
  }

  async #compare(cluster: DataDirectory, segment: LocalSegment, local: Buffer): Promise<State> {
    const { name } = segment;
    const isIn = (copy: Buffer | null | undefined): boolean => !!copy && contains(copy, local, cluster, segment);
    const archived = await this.#readArchived(name);
    if (archived.some(isIn) || isIn(await this.#check.closing.read(`pg_wal/${name}`))) return 'kept';
    // A promoted standby archives what it had of its old timeline's last segment under this name.
    if ((await this.#readArchived(`${name}.partial`)).some(isIn)) return 'kept';
    if (isIn(await this.#readStreamed(name, cluster))) return 'kept';
    // The directory may be a restore of another backup.
    this.#otherBackups ??= this.#listOtherBackups();
    for (const { summary, open } of await this.#otherBackups) {
      if (!mayCarry(summary, segment)) continue;
      if (isIn(await unlessDamaged(open().then((files) => files.read(`pg_wal/${name}`))))) return 'kept';
    }
    return archived.every((copy) => copy === null) ? 'absent' : 'conflicting';
  }

  async #readArchived(name: string): Promise<(Buffer | null | undefined)[]> {
    const { repositories } = this.#check;
    return [...(await repositories.each((one) => unlessDamaged(this.#archiveOf(one).read(name)))).values()];
  }

  async #readStreamed(name: string, { version }: DataDirectory): Promise<Buffer | undefined> {
    this.#pieces ??= openPieces(this.#check.repositories, this.#check.summary.source.id, version);
    const store = await this.#pieces;
    return (await unlessDamaged(assembleSegment(await store.piecesOf(name), store.read)))?.content;
  }

  async #listOtherBackups(): Promise<{ summary: Summary; open(): Promise<ClosingFiles> }[]> {
    const { repositories, summary: chosen } = this.#check;
    const backups = [];
    for (const [number, all] of await repositories.each((repository) => repository.listBackups(chosen.source.id))) {
      for (const listed of all.filter(({ id }) => id !== chosen.id)) {
        const summary = await unlessDamaged(repositories.at(number).readSummary(listed));
        const open = async (): Promise<ClosingFiles> =>
          ClosingFiles.of(await MirroredBackup.open(repositories, listed, [number]));
        if (summary) backups.push({ summary, open });
      }
    }
    return backups;
  }
}

/**
 * A cluster that was restored and never started has begun a timeline, and committed nothing on it. Its segments then
 * matter only for what they took over from the timelines before, if anything. Null for any other.
 */
async function inheritedPart(
  { dir, version }: DataDirectory,
  { timeline, startLsn }: LocalSegment,
  local: Buffer,
): Promise<{ content: Buffer | null; timelines: number[] } | null> {
  // A server has run, and the WAL with its commits may have been recycled.
  if (linkStatus(join(dir, 'postmaster.opts'))) return null;
  const ancestors = await readAncestors(dir, timeline).catch(() => []);
  const forkLsn = ancestors.at(-1)?.endLsn;
  if (forkLsn === undefined || startLsn - forkLsn > BigInt(local.length)) return null;
  const walked = walkSegment(local, startLsn);
  if (walked.walk.end === 'torn' || walked.walk.tail || (walked.walk.head && forkLsn <= startLsn)) return null;
  for (const record of (await WalRecordList.of(walked, async () => null)).backwards()) {
    if (record.lsn < forkLsn) break;
    if (record.xid !== 0 || record.event(version)?.kind === 'transaction-end') return null;
  }
  const content = forkLsn > startLsn ? Buffer.from(local).fill(0, Number(forkLsn - startLsn)) : null;
  // The restore may have taken it from any timeline that shares it.
  return {
    content,
    timelines: Array.from({ length: Math.min(timeline - 1, TIMELINES_TRIED_MAX) }, (_, i) => timeline - 1 - i),
  };
}

/** Whether `copy` has all the WAL of `local`, which may end sooner: a standby's last segment does. */
function contains(copy: Buffer, local: Buffer, { version }: DataDirectory, { startLsn }: WalSegment): boolean {
  if (copy.equals(local)) return true;
  const { lastRecordLsn } = digestSegment(local, { version, startLsn });
  if (lastRecordLsn === null) return false;
  const start = Number(parseLsn(lastRecordLsn) - startLsn);
  // A record's header ends with the CRC of the whole record.
  const crossesPage = (start % USUAL_WAL_PAGE_BYTES) + RECORD_HEADER.bytes > USUAL_WAL_PAGE_BYTES;
  const end = start + RECORD_HEADER.bytes + (crossesPage ? PAGE_HEADER.bytes : 0);
  return copy.subarray(0, end).equals(local.subarray(0, end));
}

function mayCarry({ postgres }: Summary, { startLsn }: WalSegment): boolean {
  if (!postgres) return false;
  const endLsn = startLsn + BigInt(postgres.walSegmentSize);
  return parseLsn(postgres.startLsn) < endLsn && startLsn <= parseLsn(postgres.stopLsn);
}

// Without a sound pg_control, or behind a link, this is the only sign of whose files these are.
async function refuseForeign(cluster: DataDirectory, { name }: LocalSegment, summary: Summary): Promise<void> {
  if (linkStatus(pathOf(cluster, name))?.size !== BigInt(cluster.control.walSegmentSize)) return;
  const content = await readSegment(cluster, name);
  const systemId = content.readBigUInt64LE(LONG_HEADER.systemIdAt).toString();
  if (content[1] !== MAGIC_FAMILY || systemId === cluster.control.systemId) return;
  refuseOther(join(cluster.dir, 'pg_wal'), systemId, summary.postgres);
}

function readSegment(cluster: DataDirectory, name: string): Promise<Buffer> {
  return readWholeFile(pathOf(cluster, name), { maxBytes: cluster.control.walSegmentSize, io: cluster.io });
}

function pathOf({ dir }: DataDirectory, name: string): string {
  return join(dir, 'pg_wal', name);
}

/** Undefined for a copy that is damaged, and so is none. */
function unlessDamaged<T>(reading: Promise<T>): Promise<T | undefined> {
  return reading.catch((error: unknown) => (hasCode(error, 'OBJECT_DAMAGED') ? undefined : Promise.reject(error)));
}

interface Unarchived {
  readonly target: DeltaTarget;
  /** The repositories that answer. */
  readonly opened: readonly OpenedRepository[];
  readonly source: SourceIdentity;
  /** The target is a sealed copy, whose WAL has no place in the original's archive. */
  readonly isSealed: boolean;
  /** Segments that the archive lacks, and those that it has with other content or damaged. */
  readonly absent: readonly string[];
  readonly conflicting: readonly string[];
  /** History files that it lacks. */
  readonly histories: readonly string[];
}

function describeWal(segments: readonly string[]): string {
  const [first, ...others] = [...segments].sort();
  return others.length === 0 ? `segment ${first}` : `${segments.length} segments, ${first} to ${others.at(-1)}`;
}

/** The way to keep WAL that a restore refuses to destroy. */
function hintFor(found: Unarchived): string {
  const { control } = found.target;
  const aside = `copy pg_wal aside if its commits may be needed, and ${DISCARD}`;
  if (found.isSealed) {
    const backUp = `direct-backup push ${shellWord(found.target.dir)} --source NAME`;
    return `this is a sealed copy, and the WAL is its own; ${DISCARD}, after a backup under a new name if its commits are needed: ${backUp}`;
  }
  if (found.conflicting.length > 0) {
    return `the archive has other or damaged content for ${describeWal(found.conflicting)}, and never overwrites; ${aside}`;
  }
  if (!control) return `it cannot be archived without a sound pg_control; ${aside}`;
  // The last segment is unfinished. Only under its own name does recovery read it, and so reach the last commits; but
  // a server that went on writing it could then never archive it.
  const isStandby = control.state === 'shut down in recovery' || control.state === 'in archive recovery';
  const advice = isStandby
    ? 'this was a standby, so have its primary archive it (SELECT pg_switch_wal()); only if the primary is gone for good'
    : 'to keep its commits, and only if no other server goes on writing this timeline';
  return `${DISCARD}; or, ${advice}, archive it and never start the old server again: ${commandsFor(found)}`;
}

function commandsFor({ target, opened, source, histories, absent }: Unarchived): string {
  const options = [...repositoryWords(opened), ...(source.name === null ? [] : ['--source', source.name])];
  const push = (name: string): string => `direct-backup wal-push ${options.map(shellWord).join(' ')} pg_wal/${name}`;
  const names = [...histories, ...absent];
  const pushes =
    names.length <= SEPARATE_COMMANDS_MAX
      ? names.map(push).join(' && ')
      : `for name in ${names.join(' ')}; do ${push('$name')} || break; done`;
  return `cd ${shellWord(target.dir)} && ${pushes}`;
}
