// What went wrong, and in which transaction, from the repository alone:
//   stretches.ts      chooses the backups to start from, and the WAL after each
//   read-records.ts   streams that WAL
//   event-finder.ts   counts each transaction's rows, and has catalogs/ keep the names current
//   losses.ts         says at a commit what became of which table
import { usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import { describeTimestamp, formatTimestamp, parseTimestamp } from '../../common/time.js';
import { type Job, type Restraint, runJob } from '../../job/job.js';
import { Repositories } from '../../mirrors/first-answer.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { zonesOf } from '../../recovery/backup-zones.js';
import type { RecoveryOptions, TimeInZones } from '../../recovery/target.js';
import { archiveLatestWal, type LiveServerOptions } from '../archive-latest.js';
import type { PrepareOptions } from '../restore/prepare.js';
import { BackupFiles } from './catalogs/backup-files.js';
import { CATALOGS } from './catalogs/database.js';
import type { ArchivedEvent } from './event.js';
import { EventFinder } from './event-finder.js';
import { Filter, type FilterOptions, type Period } from './filter.js';
import { readRecords } from './read-records.js';
import { type Stretch, Stretches } from './stretches.js';

const DEFAULT_PERIOD_US = 24 * 3600 * 1e6;

/** Where `events` looks, and for what. */
export interface EventsOptions
  extends JobOptions,
    LiveServerOptions,
    FilterOptions,
    Pick<Restraint, 'maxReadRate' | 'timeout'>,
    Pick<RecoveryOptions, 'timeline'>,
    Pick<PrepareOptions, 'repo' | 'keyFile' | 'passphrase'> {
  /** A Date, or ISO 8601 with an offset. The default is 24 hours before `until`. */
  readonly since?: Date | string | TimeInZones | undefined;
  /** The same. The default is now. */
  readonly until?: Date | string | TimeInZones | undefined;
}

/** What `events` found. */
export interface EventsResult {
  /** In the order of the WAL. */
  readonly events: readonly ArchivedEvent[];
  /** The time from which it looked, in ISO 8601. */
  readonly since: string;
  /** Each part of that time which could not be read has one. */
  readonly warnings: readonly string[];
}

export function events(options: EventsOptions): Promise<EventsResult> {
  return runJob(options, async (job) => {
    const source = await archiveLatestWal(job, options);
    const repositories = await Repositories.open(job, options.repo, options);
    await repositories.contact();
    const period = await periodOf(options, () => zonesOf(repositories, { source }));
    const filter = new Filter(options, period);
    const stretches = await Stretches.find(job, repositories, { ...period, source, timeline: options.timeline });

    job.enter('copying');
    const found: ArchivedEvent[][] = [];
    let last: Stretch | undefined;
    for await (last of stretches.covering()) found.push(await eventsIn(job, stretches, last, filter));
    if (last && !last.walPath.gap && last.endUs < period.untilUs && options.dir === undefined) {
      job.warn(
        `the archive ends at ${describeTimestamp(last.endUs)}; to see what a running server has done since, name its data directory`,
      );
    }
    return { events: found.flat(), since: formatTimestamp(period.sinceUs), warnings: job.warnings };
  });
}

/** A transaction that was open when the backup began has its first rows in earlier WAL, so that is read too. */
async function eventsIn(job: Job, stretches: Stretches, stretch: Stretch, filter: Filter): Promise<ArchivedEvent[]> {
  const fromLsn = parseLsn(stretch.backup.cluster.stopLsn);
  for (let from = stretch; ; ) {
    const finder = new EventFinder(await BackupFiles.open(from.stored, CATALOGS), from.backup.cluster, filter, fromLsn);
    await readRecords(job, from, finder);
    const earlier = finder.earlyXids.length > 0 && (await stretches.before(from));
    if (earlier) {
      from = earlier;
      continue;
    }
    for (const xid of finder.earlyXids) {
      job.warn(
        `transaction ${xid} began before backup ${from.backup.id}, where the WAL that can be read begins, so it may have deleted or updated more than is listed`,
      );
    }
    return finder.events;
  }
}

async function periodOf(
  { since, until }: EventsOptions,
  readZones: () => Promise<readonly string[] | null>,
): Promise<Period> {
  const zones = typeof since === 'function' || typeof until === 'function' ? await readZones() : null;
  const read = (given: Date | string | TimeInZones): number => {
    const time = typeof given === 'function' ? given(zones) : given;
    const timeUs = parseTimestamp(time);
    if (timeUs !== null) return timeUs;
    throw usageError(`${JSON.stringify(time)} is not a time with an offset`, 'write it like 2026-10-18T02:30:00+08:00');
  };
  // The server's clock may be ahead of this host's.
  const untilUs = until === undefined ? Number.POSITIVE_INFINITY : read(until);
  return {
    sinceUs: since === undefined ? Math.min(untilUs, Date.now() * 1000) - DEFAULT_PERIOD_US : read(since),
    untilUs,
  };
}
