import type { Session } from '../../postgres/client/session.js';
import { WalReceiver } from '../../postgres/client/wal-receiver.js';
import { APPLICATION_NAME, namesStandby, UNCONFIRMED_HINT } from '../../postgres/config/standby-names.js';
import { type Finding, ok, problem } from './finding.js';
import type { ServerSettings } from './settings.js';

/** Throws, with what to add, unless the session's login may make a replication connection. */
export async function checkStreaming(
  session: Session,
  { role, isStandby }: ServerSettings,
  signal: AbortSignal,
): Promise<Finding> {
  // The state is null for a role that may not see it.
  const { standbys, isConfirming } = await session.queryRow<{ standbys: string; isConfirming: boolean }>(
    `SELECT current_setting('synchronous_standby_names') AS standbys, EXISTS (
      SELECT FROM pg_stat_replication WHERE application_name = $1 AND (state IS NULL OR flush_lsn IS NOT NULL)
    ) AS "isConfirming"`,
    [APPLICATION_NAME],
  );
  if (!isStandby && namesStandby(standbys) && !isConfirming)
    return problem('streaming', `commits wait for ${APPLICATION_NAME}, and no service confirms them`, UNCONFIRMED_HINT);
  const ended = new AbortController();
  await WalReceiver.open(session, AbortSignal.any([signal, ended.signal])).finally(() => ended.abort());
  return ok('streaming', `the role ${role} may run wal-stream`);
}
