// Whether what a server writes still arrives in the archive that it used to feed.
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { WalArchive } from '../../archive/archive.js';
import type { ClusterHistory } from '../../archive/cluster-history.js';
import type { NamedSegment } from '../../archive/gaps.js';
import type { ArchiveListing } from '../../archive/listing.js';
import { firstOf } from '../../common/iterate.js';
import { linkStatus, listNames } from '../../common/live-files.js';
import { shellWord } from '../../common/text.js';
import { settingsOnDisk } from '../../postgres/config/discovery.js';
import { isOff } from '../../postgres/config/syntax.js';
import { archiveCommandOf } from '../../postgres/config/tree.js';
import { ARCHIVE_STATUS_PATH, markerOf, readyNames } from '../../postgres/wal/archive-status.js';
import { laterLsn, parseLsn } from '../../postgres/wal/lsn.js';
import { isHistoryName, parseSegmentName } from '../../postgres/wal/segment.js';
import { onlyDamage } from '../../repository/format/damage.js';
import { countSince } from '../backpressure/wal-backlog.js';
import { namesRepository } from '../push/source/wal/archive-proof.js';
import { ClusterArchive } from '../push/source/wal/cluster-archives.js';
import type { StatusFinding } from './report.js';
import { archiverHasFailed, runsWithout } from './server-processes.js';
import type { ServerWal } from './server-wal.js';

/** A standby marks what it receives as done, and its primary's archiver may be this far behind. */
const STANDBY_GRACE_MS = 600_000;
const OWN_SOURCE = 'give this server a --source of its own in archive_command and push, and take a backup';
/** An archiver that has never worked gets far less time than one in an outage does. */
const FIRST_FILE_MS = 30_000;
const POLL_MS = 200;

export const DOES_NOTHING = /^\s*((\/usr)?\/bin\/)?(true|:|exit 0|cd \.)?\s*(#.*)?$/;

/** The server's source in one repository. */
export interface StoredWal {
  readonly url: string;
  readonly archive: WalArchive;
  readonly listing: ArchiveListing;
  readonly history: ClusterHistory | null;
}

/** Whether any WAL is archived but what a pinned or old backup keeps for itself. */
export function hasArchived({ listing, history }: Pick<StoredWal, 'listing' | 'history'>): boolean {
  const trimmed = [...(history?.timelines.trimmed ?? [])];
  const kept = new Set(trimmed.flatMap((backup) => history?.timelines.neededBy(backup) ?? []).map(({ name }) => name));
  return (
    firstOf(listing.namesBackwards(), (name) => !isHistoryName(name) && !kept.has(name.slice(0, 24))) !== undefined
  );
}

/** A segment has to be in just one of `stored`, since another may be a copy that is made later. */
export async function checkArchiving(
  server: ServerWal,
  stored: readonly StoredWal[],
  nowMs: number,
  signal: AbortSignal,
): Promise<StatusFinding[]> {
  const settings = await settingsOnDisk(server.cluster.dir);
  const command = archiveCommandOf(settings);
  const isModeOff = settings !== null && isOff(settings.get('archive_mode') ?? 'off');
  if (!stored.some((one) => hasArchived(one) || (!isModeOff && namesRepository(command, one.url)))) return [];

  const setup = `\`direct-backup setup ${shellWord(server.cluster.dir)}\` gives the settings`;
  const hint = `mend the server's archiving (${setup}), then take a backup`;
  if (!server.isStandby && settings && (isModeOff || DOES_NOTHING.test(command))) {
    const why = isModeOff ? 'archive_mode is off' : 'its archive_command stores nothing';
    return [{ check: 'archiving-off', message: `this source used to archive its WAL, and now ${why}`, hint }];
  }
  if (await runsWithout(server.cluster.dir, 'archiver')) {
    const message = 'the server runs with no archiver, since archive_mode was off when it started';
    return [{ check: 'archiving-off', message, hint: 'restart the server, then take a backup' }];
  }
  const lacking = await lackingSegments(server, stored, nowMs);
  const findings = await findClash(server, stored, signal);
  const [first] = lacking;
  if (first?.isDone) {
    const names =
      lacking.length === 1 ? `segment ${first.name},` : `${lacking.length} segments, from ${first.name} on,`;
    findings.push({
      check: 'wal-lost',
      message: `the server is done with ${names} and the archive lacks that WAL`,
      hint: 'take a backup; if this comes back, see that archive_command stores here, under this --source, and that nothing deletes from the archive',
    });
  } else if (first) {
    const message = `the server finished segment ${first.name} without archiving it`;
    findings.push({ check: 'archiving-off', message, hint });
  }
  return findings;
}

/** The segments that the server is finished with, that wait for no archiver, and that no archive has. */
async function lackingSegments(
  server: ServerWal,
  stored: readonly StoredWal[],
  nowMs: number,
): Promise<(NamedSegment & { readonly isDone: boolean })[]> {
  const { segmentBytes, lineage } = server;
  const starts = stored.flatMap(
    ({ history }) => history?.backups.map(({ cluster }) => parseLsn(cluster.startLsn)) ?? [],
  );
  const archiveEnd = stored
    .flatMap(({ listing }) => lastStartOn(listing, lineage.timeline, Number(segmentBytes)) ?? [])
    .reduce(laterLsn, -1n);
  const newestStart = starts.reduce(laterLsn, 0n);
  // What prune has deleted is no loss, and neither is a gap that both a backup and later WAL have left behind.
  const matters = ({ name, timeline, startLsn }: NamedSegment): boolean =>
    timeline === lineage.timeline &&
    !stored.some(({ listing }) => listing.has(name)) &&
    starts.some((lsn) => lsn < startLsn + segmentBytes) &&
    (startLsn > archiveEnd || newestStart < startLsn + segmentBytes);

  const graceMs = server.isStandby ? STANDBY_GRACE_MS : Number.NEGATIVE_INFINITY;
  const suspects = server.segments.filter(matters).flatMap((segment) => {
    const marker = markerOf(server.cluster.dir, segment.name);
    return marker?.status === 'done' && nowMs - marker.sinceMs > graceMs ? [{ ...segment, isDone: true }] : [];
  });
  if (suspects.length === 0 && !server.isStandby) {
    // A checkpoint may have removed it, and its marker with it.
    const last = server.segmentAt((await server.current()).startLsn - 1n);
    if (matters(last) && !markerOf(server.cluster.dir, last.name))
      suspects.push({ ...last, isDone: !server.segments.some(({ name }) => name === last.name) });
  }
  for (const [index, { name }] of suspects.entries()) {
    // It may have been archived since the listing.
    const found = await Promise.all(stored.map(({ archive }) => archive.readInfo(name).catch(onlyDamage)));
    if (!found.some(Boolean)) return suspects.slice(index);
  }
  return [];
}

function lastStartOn(listing: ArchiveListing, timeline: number, segmentBytes: number): bigint | undefined {
  for (const place of listing.places.filter((one) => one.timeline === timeline).reverse()) {
    const segments = listing
      .folder(place.name)
      ?.names()
      .flatMap((name) => parseSegmentName(name, segmentBytes) ?? []);
    if (segments?.length) return segments.at(-1)?.startLsn;
  }
  return undefined;
}

/** A name that the archive has with other content, so that the archiver fails on it for ever. */
async function findClash(
  server: ServerWal,
  stored: readonly StoredWal[],
  signal: AbortSignal,
): Promise<StatusFinding[]> {
  const { cluster } = server;
  const ready = readyNames(listNames(join(cluster.dir, ARCHIVE_STATUS_PATH)) ?? []);
  // Files are archived in this order, so only the first can be stuck.
  const next = ready.find(isHistoryName) ?? ready[0];
  const current = server.isRunning && !server.isStandby ? await server.current() : null;
  const findings: StatusFinding[] = [];
  for (const { url, archive, listing } of stored) {
    const has = (name: string): boolean => listing.has(name);
    const held = new ClusterArchive(archive, () => [], { cluster, signal, warn: () => {} });
    let clash = next && has(next) && (await held.compare(next)) === 'different' ? next : null;
    // It was listed before the server had finished it, so another has written it.
    if (!clash && current && has(current.name) && !markerOf(cluster.dir, current.name))
      clash = (await held.compare(current.name)) === 'different' ? current.name : null;
    if (!clash) continue;
    findings.push({
      check: 'wal-clash',
      message: `${url} has ${clash} with other content than the server's, so archiving cannot get past it`,
      hint: isHistoryName(clash)
        ? `another copy has taken this timeline's number; if that is the stray one, stop it, run \`direct-backup forget --timeline ${server.lineage.timeline}\` and take a backup; otherwise ${OWN_SOURCE}`
        : `a second server archives as this source, this one was put back to a snapshot, or that object is damaged; ${OWN_SOURCE}`,
    });
  }
  return findings;
}

/** For a primary that has archived nothing since its start or on its timeline. It waits for the first file's fate. */
export async function checkFirstArchive(
  server: ServerWal,
  stored: readonly StoredWal[],
  signal: AbortSignal,
): Promise<StatusFinding[]> {
  const { dir } = server.cluster;
  const ready = readyNames(listNames(join(dir, ARCHIVE_STATUS_PATH)) ?? []);
  // The archiver takes history files before all others.
  const next = ready.find(isHistoryName) ?? ready[0];
  // The server writes it once, as it starts.
  const started = linkStatus(join(dir, 'postmaster.opts'));
  if (!next || !started || !server.isRunning || server.isStandby) return [];
  const settings = await settingsOnDisk(dir);
  if (settings && (isOff(settings.get('archive_mode') ?? 'off') || archiveCommandOf(settings) === '')) return [];

  const startedMs = Number(started.mtimeMs);
  if (!isHistoryName(next)) {
    const waiting = new Set(ready);
    // A checkpoint deletes pg_wal's traces of archiving, so the repositories have a say too.
    if (stored.some(({ listing }) => firstOf(listing.files(startedMs), ({ name }) => !waiting.has(name)))) return [];
    if ((await countSince(server.cluster, startedMs)).drained > 0) return [];
  }

  const sinceMs = Math.max(startedMs, markerOf(dir, next)?.sinceMs ?? 0);
  const untilMs = performance.now() + FIRST_FILE_MS - Math.max(0, Date.now() - sinceMs);
  const stalled = (what: string): StatusFinding => ({
    check: 'archiver-stalled',
    message: `the server has archived nothing ${isHistoryName(next) ? 'on its new timeline' : 'since it started'}: ${what}`,
    hint: "the server's log says why; see that the server's user has the files and credentials that archive_command needs",
  });
  for (; markerOf(dir, next)?.status === 'ready'; await sleep(POLL_MS, undefined, { signal })) {
    if (await archiverHasFailed(dir)) return [stalled(`archive_command fails on ${next}`)];
    if (performance.now() < untilMs) continue;
    // The call that has stored a history file goes on to what the old primary left, which can take long.
    const isUnderWay = isHistoryName(next) && stored.some(({ listing }) => listing.has(next));
    return isUnderWay ? [] : [stalled(`${next} has waited for over ${FIRST_FILE_MS / 1000} seconds`)];
  }
  return [];
}
