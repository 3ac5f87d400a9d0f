import { hasCode } from '../../common/errors.js';
import { shellWord } from '../../common/text.js';
import type { Job } from '../../job/job.js';
import { connect } from '../../postgres/client/connect.js';
import { checkPrivileges, checkServer } from '../../postgres/client/server-checks.js';
import type { Session } from '../../postgres/client/session.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import type { Postmaster } from '../../postgres/postmaster-pid.js';
import { checkArchiving, type Parts } from './archiving.js';
import { attempt, type Finding, ok, problem, skipped, warning } from './finding.js';
import { checkChecksums, checkSettings, readSettings, type ServerSettings } from './settings.js';
import { checkStreaming } from './streaming.js';

const NEED_SERVER = ['privileges', 'wal_level', 'summarize_wal', 'archive_timeout', 'archiving', 'streaming'] as const;

interface ClusterParts extends Omit<Parts, 'session' | 'settings'> {
  readonly postmaster: Postmaster | null;
  readonly dbname: string | undefined;
}

/** Everything about PostgreSQL itself. Without a connection, what needs one is listed as skipped. */
export async function checkCluster(job: Job, parts: ClusterParts): Promise<Finding[]> {
  const { cluster, postmaster, dbname } = parts;
  const { signal, warn } = job;
  let server: { session: Session; settings: ServerSettings } | undefined;
  const reached = await attempt('server', signal, async () => {
    if (!postmaster) return describeStopped(cluster);
    const session = await connect({ dir: cluster.dir, postmaster, dbname, signal, warn });
    job.defer(() => session.close());
    await checkServer(session, cluster, postmaster).catch((error: unknown) => {
      // Each of these gets a finding of its own.
      if (!hasCode(error, 'POSTGRES_SETTING', 'POSTGRES_PRIVILEGE')) throw error;
    });
    const settings = await readSettings(session);
    server = { session, settings };
    return ok('server', `connected to the ${settings.isStandby ? 'standby' : 'primary'} as ${settings.role}`);
  });
  const findings = [...reached, checkChecksums(cluster)];
  if (!server) {
    const fix = postmaster ? 'mend the connection to the server first' : 'start the server';
    return [...findings, ...NEED_SERVER.map((check) => skipped(check, 'it needs a connection to the server', fix))];
  }

  const { session, settings } = server;
  const archiving = await attempt('archiving', signal, () => checkArchiving(job, { ...parts, session, settings }));
  // A backup that cannot rely on the archive carries its WAL, which it holds with a slot.
  const isDoubted = archiving.some(({ status }) => status === 'warning' || status === 'problem');
  const privileges = await attempt('privileges', signal, async () => {
    await checkPrivileges(session, cluster.version, { needsSlot: settings.isStandby || isDoubted });
    return ok('privileges', `the role ${settings.role} may take a backup`);
  });
  const streaming = await attempt('streaming', signal, () => checkStreaming(session, settings, signal), warning);
  return [...findings, ...privileges, ...checkSettings(settings), ...archiving, ...streaming];
}

function describeStopped({ dir, control: { state } }: DataDirectory): Finding {
  const start = `start it, with its service or: pg_ctl start -D ${shellWord(dir)}`;
  return state === 'shut down' || state === 'shut down in recovery'
    ? warning('server', 'the server is stopped, so a push would copy it as it lies', `for the other checks, ${start}`)
    : problem('server', `no server is running, and the cluster was not shut down cleanly: it is ${state}`, start);
}
