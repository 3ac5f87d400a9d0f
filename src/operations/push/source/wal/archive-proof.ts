import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { listNames } from '../../../../common/live-files.js';
import { type ArchiverState, readArchiver, switchSegment } from '../../../../postgres/client/archiver.js';
import type { Session } from '../../../../postgres/client/session.js';
import type { DataDirectory } from '../../../../postgres/data-directory.js';
import { ARCHIVE_STATUS_PATH, readyNames } from '../../../../postgres/wal/archive-status.js';
import { isRemoteUrl } from '../../../../storage/drivers.js';
import type { SourceOptions } from '../source.js';
import type { ClusterArchives, HeldArchive } from './cluster-archives.js';

const RECENT_SECONDS = 300;
const EXPECTED_WAIT_MS = 10_000;
/** For a command that has archived nothing yet, and may be another tool or a script around this one. */
const UNKNOWN_WAIT_MS = 3000;
const POLL_INTERVAL_MS = 50;
/** One failure may be of an attempt that began before this push made the repository. */
const FAILURES_MAX = 2;

interface Parts extends Pick<SourceOptions, 'signal' | 'warn'> {
  readonly session: Session;
  readonly cluster: DataDirectory;
}

export interface ArchiveProof {
  readonly timeline: number;
  /** Those to which the server archives. */
  readonly proven: readonly HeldArchive[];
  /** Those to which it is evidently meant to. */
  readonly intended: readonly HeldArchive[];
}

/** Those that got the archiver's next file, and what is wrong with the rest. */
interface Probe {
  readonly proven: readonly HeldArchive[];
  readonly doubt: string;
}

/**
 * Finds out to which of these very archives a primary archives. Only a file that it archived proves that: its command
 * can be a script, and can take the repository from a file or the environment. The command's text decides just how long
 * to wait, and whether a lack of proof deserves a warning.
 */
export async function proveArchiving(archives: ClusterArchives, parts: Parts): Promise<ArchiveProof> {
  const before = await readArchiver(parts.session);
  const { command, timeline, lastArchived, lastArchivedAgeSeconds, failingOn, canSwitch } = before;
  if (command.trim() === '') return { timeline, proven: [], intended: [] };
  const last = await archives.each(async (archive) => (lastArchived === null ? null : archive.compare(lastArchived)));
  const holders = whichAre(last, 'same', 'recycled');
  const intended = archives.working.filter(
    (one) => one.optional || holders.includes(one) || namesRepository(command, one.url),
  );
  const same = whichAre(last, 'same');
  const isRecent = lastArchivedAgeSeconds !== null && (lastArchivedAgeSeconds < RECENT_SECONDS || !canSwitch);
  // An optional repository that missed the last file may get the next. One that is only for backups is not waited for.
  if (same.length > 0 && same.length === intended.length && isRecent && failingOn === null) {
    return { timeline, proven: same, intended };
  }

  const isExpected = command.includes('wal-push') || holders.length > 0;
  const isUnknown = lastArchived === null && failingOn === null;
  if (!isExpected && !isUnknown) return { timeline, proven: [], intended };
  const { proven, doubt } = await probeArchiver(
    archives,
    before,
    isExpected ? EXPECTED_WAIT_MS : UNKNOWN_WAIT_MS,
    parts,
  );
  const suspects = proven.length > 0 || intended.length > 0 ? intended : archives.working;
  const unconfirmed = suspects.filter((one) => archives.working.includes(one) && !proven.includes(one));
  if (isExpected && unconfirmed.length > 0) {
    const where = last.size > 1 ? unconfirmed.map(({ url }) => url).join(' AND ') : 'THIS REPOSITORY';
    parts.warn(
      `WAL ARCHIVING TO ${where} IS NOT CONFIRMED: ${doubt}. This backup carries its own WAL, but recovery to a later time needs the archive`,
    );
  }
  return { timeline, proven, intended };
}

/** For the end of a backup that relied on the archiver. */
export async function warnIfFailing({ session, cluster, warn }: Parts): Promise<void> {
  const now = await readArchiver(session);
  if (now.failingOn === null) return;
  const trouble = describeTrouble(`fails on ${now.failingOn}`, now, cluster);
  warn(`WAL ARCHIVING BEGAN TO FAIL DURING THE BACKUP: ${trouble}. Recovery to a later time needs the archive`);
}

/** Watches the archiver's next file, which behind a backlog is an older one. */
export async function probeArchiver(
  archives: ClusterArchives,
  before: ArchiverState,
  waitMs: number,
  { session, cluster, signal }: Parts,
): Promise<Probe> {
  if (before.canSwitch) await switchSegment(session);
  else if (backlogOf(cluster) === 0) {
    const doubt =
      'the server has archived nothing here lately, and this role may not make it (GRANT EXECUTE ON FUNCTION pg_switch_wal())';
    return { proven: [], doubt };
  }
  const deadlineMs = performance.now() + waitMs;
  let { archivedCount } = before;
  for (;;) {
    await sleep(POLL_INTERVAL_MS, undefined, { signal });
    const now = await readArchiver(session);
    const name = now.lastArchived;
    if (now.archivedCount !== archivedCount && name !== null) {
      archivedCount = now.archivedCount;
      const found = await archives.each((archive) => archive.compare(name));
      if (whichAre(found, 'recycled').length === 0) {
        const isOther = whichAre(found, 'different').length > 0;
        const what = isOther ? 'the file of that name here is another, or damaged' : 'it did not arrive here';
        const doubt = `the server archived ${name}, but ${what}; check that archive_command has the same --repo and --source`;
        return { proven: whichAre(found, 'same'), doubt };
      }
    }
    if (now.failedCount >= before.failedCount + FAILURES_MAX || performance.now() >= deadlineMs) {
      const trouble = now.failingOn ? `fails on ${now.failingOn}` : `finished nothing in ${waitMs / 1000} seconds`;
      return { proven: [], doubt: describeTrouble(trouble, now, cluster) };
    }
  }
}

function whichAre<Found>(found: ReadonlyMap<HeldArchive, Found>, ...wanted: Found[]): HeldArchive[] {
  return [...found].flatMap(([one, what]) => (wanted.includes(what) ? one : []));
}

/** Whether a wal-push command spells out this repository's path, or its bucket and prefix. */
export function namesRepository(command: string, url: string): boolean {
  const place = isRemoteUrl(url) ? url.replace(/\?.*/s, '') : url;
  const [, ...rests] = command.replaceAll('%%', '%').split(place);
  return command.includes('wal-push') && rests.some((rest) => /^\/?([?'"\s]|$)/.test(rest));
}

function backlogOf({ dir }: DataDirectory): number {
  return readyNames(listNames(join(dir, ARCHIVE_STATUS_PATH)) ?? []).length;
}

function describeTrouble(
  trouble: string,
  { failedCount, lastArchived }: ArchiverState,
  cluster: DataDirectory,
): string {
  const facts = `failures: ${failedCount}, files waiting: ${backlogOf(cluster)}, last archived: ${lastArchived ?? 'none'}`;
  return `archive_command ${trouble} (${facts}); look in the server's log`;
}
