import { WalArchive } from '../../archive/archive.js';
import { toBackupError } from '../../common/errors.js';
import { shellWord } from '../../common/text.js';
import { type Job, runJob } from '../../job/job.js';
import { startSubJobs } from '../../job/sub-jobs.js';
import { type ArchiverState, readArchiver } from '../../postgres/client/archiver.js';
import type { Session } from '../../postgres/client/session.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import type { OpenedRepository } from '../../repository/open.js';
import { namesRepository, probeArchiver } from '../push/source/wal/archive-proof.js';
import { ClusterArchives, type HeldArchive } from '../push/source/wal/cluster-archives.js';
import { hasArchived } from '../status/check-archiving.js';
import { checkSeal } from '../status/check-seal.js';
import { type Finding, ok, problem, skipped, warning } from './finding.js';
import type { ServerSettings } from './settings.js';

const ARCHIVER_WAIT_MS = 30_000;
const FAILING_FIX =
  "the server's log has the command's own error: mend that, as the server's user; `direct-backup setup` writes a command that works";

export interface Parts {
  readonly cluster: DataDirectory;
  readonly session: Session;
  readonly settings: ServerSettings;
  readonly source: string;
  readonly usable: readonly OpenedRepository[];
}

/** Has the server archive a segment, and looks for those very bytes in each repository. */
export async function checkArchiving({ signal, warn }: Job, parts: Parts): Promise<Finding | Finding[]> {
  const { cluster, session, settings, usable } = parts;
  if (settings.isStandby) {
    const message = 'this is a standby, which cannot finish a segment; its backups carry the WAL that they need';
    return skipped('archiving', message, 'run direct-backup doctor on the primary');
  }
  if (settings.archiveMode === 'off') return explainOff(parts);
  const before = await readArchiver(session);
  if (before.command.trim() === '') {
    return problem(
      'archiving',
      'archive_mode is on with no archive_command, so pg_wal grows for ever',
      setupFix(cluster),
    );
  }
  if (usable.length > 0) return runJob({ signal, onWarning: warn }, (job) => followSegment(job, before, parts));
  if (before.failingOn === null) {
    return skipped('archiving', 'there is no repository to look for WAL in', 'create or mend the repository first');
  }
  const fix = `create or mend the repository first; if it still fails, ${FAILING_FIX}`;
  return problem('archiving', `archive_command fails on ${before.failingOn}, so pg_wal grows`, fix);
}

async function explainOff({ cluster, source, usable }: Parts): Promise<Finding> {
  const listings = await Promise.all(
    usable.map(({ repository }) => new WalArchive(repository, source, cluster.version).list()),
  );
  const usedTo = listings.some((listing) => hasArchived({ listing, history: null }));
  const sealed = await checkSeal(cluster.dir, usedTo);
  if (sealed) return problem('archiving', sealed.finding.message, sealed.finding.hint);
  const fix = `${setupFix(cluster)}, and restart the server`;
  return usedTo
    ? problem('archiving', 'this source used to archive its WAL, and now archive_mode is off', fix)
    : warning('archiving', 'archive_mode is off, so only the end of each backup can be recovered', fix);
}

/** In a job of its own, which fails when every repository has. */
async function followSegment(job: Job, before: ArchiverState, parts: Parts): Promise<Finding | Finding[]> {
  const { cluster, session, settings, source, usable } = parts;
  const jobs = startSubJobs(job, usable.length);
  const mirrors = usable.map(({ repository, optional }, index) => ({
    job: jobs[index] as Job,
    url: repository.storage.url,
    optional,
    archive: new WalArchive(repository, source, cluster.version),
  }));
  const context = { session, cluster, signal: job.signal, warn: job.warn };
  const archives = new ClusterArchives(mirrors, context);
  const all = archives.working;
  const arrived = ({ url }: HeldArchive): Finding =>
    ok('archiving', `a WAL file that the server archived is in ${url}, with the same contents`);

  const { command, canSwitch, lastArchived } = before;
  if (!canSwitch && before.failingOn === null) {
    const last = await archives.each(async (archive) => lastArchived && archive.compare(lastArchived));
    const fix = `have a superuser run: GRANT EXECUTE ON FUNCTION pg_switch_wal() TO ${settings.role};`;
    return all.map((one) =>
      last.get(one) === 'same'
        ? arrived(one)
        : warning('archiving', `archiving to ${one.url} is not proven: this role may not finish a segment`, fix),
    );
  }

  const { proven, doubt } = await probeArchiver(archives, before, ARCHIVER_WAIT_MS, context);
  const after = await readArchiver(session);
  if (proven.length === 0 && (after.failingOn !== null || after.archivedCount === before.archivedCount)) {
    return problem('archiving', doubt, FAILING_FIX);
  }
  return all.map((one) => {
    if (proven.includes(one)) return arrived(one);
    if (one.job.signal.aborted) {
      const { message, hint } = toBackupError(one.job.signal.reason);
      return problem('archiving', `${one.url}: ${message}`, hint);
    }
    if (!namesRepository(command, one.url)) {
      const message = `the server does not archive to ${one.url}, so only the end of each backup there can be recovered`;
      return warning('archiving', message, setupFix(cluster));
    }
    const fix = 'give archive_command and this command the same --repo and --source, and see the log of the server';
    return (one.optional ? warning : problem)('archiving', `${one.url}: ${doubt}`, fix);
  });
}

function setupFix({ dir }: DataDirectory): string {
  return `install the settings that \`direct-backup setup ${shellWord(dir)}\` gives for the same --repo`;
}
