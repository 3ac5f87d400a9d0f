// The mistake that somebody looks for is usually in the segment that the server is still writing.
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { usageError } from '../common/errors.js';
import { exists } from '../common/optional-file.js';
import type { Job } from '../job/job.js';
import { readArchiver, switchSegment } from '../postgres/client/archiver.js';
import { connect } from '../postgres/client/connect.js';
import { identifyServer } from '../postgres/client/server-checks.js';
import type { Session } from '../postgres/client/session.js';
import { type DataDirectory, inspectDataDirectory } from '../postgres/data-directory.js';
import { type Postmaster, readPostmaster } from '../postgres/postmaster-pid.js';
import { statusPathOf } from '../postgres/wal/archive-status.js';

const POLL_INTERVAL_MS = 50;
/** Counted from the archiver's last success, so that a backlog which moves is waited for. */
const STALL_MS_MAX = 60_000;
const FAILURES_MAX = 2;

/** For a call that reads the archive, and may be told where its server runs. */
export interface LiveServerOptions {
  /** The data directory of the running server, which is then made to archive its latest WAL first. */
  readonly dir?: string | undefined;
  /** A database's name, or a connection string or URL. All but the name is for reaching the server of `dir`. */
  readonly dbname?: string | undefined;
  /** A source's name or identifier, for a repository that holds several. The default is that of `dir`. */
  readonly source?: string | undefined;
}

/** Returns the source to read. A server that cannot archive is a warning, since the archive may be enough as it is. */
export async function archiveLatestWal(job: Job, options: LiveServerOptions): Promise<string | undefined> {
  const { dbname, source } = options;
  if (options.dir === undefined) return source;
  const dir = resolve(options.dir);
  const cluster = await inspectDataDirectory(dir);
  if (!cluster) {
    throw usageError(
      `${dir} is not a data directory`,
      "name the running server's (SHOW data_directory), or none to use the archive as it is",
    );
  }
  const postmaster = await readPostmaster(dir);
  let obstacle: string | null = 'no server runs there';
  if (postmaster) {
    const session = await connect({ dir, postmaster, dbname, inAnyDatabase: true, signal: job.signal, warn: job.warn });
    obstacle = await finishSegment(job, session, cluster, postmaster).finally(() => session.close());
  }
  if (obstacle) job.warn(`THE LATEST WAL OF ${dir} MAY NOT BE IN THE ARCHIVE, because ${obstacle}`);
  return source ?? cluster.control.systemId;
}

/** Null once all that the server has committed is archived, and otherwise why it is not. */
async function finishSegment(
  { signal }: Job,
  session: Session,
  cluster: DataDirectory,
  postmaster: Postmaster,
): Promise<string | null> {
  const server = await identifyServer(session, cluster, postmaster);
  if (server.isStandby) return 'it is a standby; run SELECT pg_switch_wal() on the primary';
  const before = await readArchiver(session);
  if (server.archiveMode === 'off' || before.command.trim() === '') return 'its server does not archive';
  if (!before.canSwitch) return 'this role may not finish a segment (GRANT EXECUTE ON FUNCTION pg_switch_wal())';

  const name = await switchSegment(session);
  for (let last = before, movedAtMs = performance.now(); ; await sleep(POLL_INTERVAL_MS, undefined, { signal })) {
    const now = await readArchiver(session);
    if (!(await exists(join(cluster.dir, statusPathOf(name, 'ready'))))) return null;
    if (now.archivedCount !== last.archivedCount) [last, movedAtMs] = [now, performance.now()];
    if (now.failedCount >= last.failedCount + FAILURES_MAX)
      return `archive_command fails on ${now.failingOn}; look in the server's log`;
    if (performance.now() - movedAtMs > STALL_MS_MAX)
      return `its archiver has finished nothing in ${STALL_MS_MAX / 1000} seconds`;
  }
}
