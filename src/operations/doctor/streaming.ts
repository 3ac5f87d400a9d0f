import type { Session } from '../../postgres/client/session.js';
import { WalReceiver } from '../../postgres/client/wal-receiver.js';
import { type Finding, ok } from './finding.js';
import type { ServerSettings } from './settings.js';

/** Throws, with what to add, unless the session's login may make a replication connection. */
export async function checkStreaming(
  session: Session,
  { role }: ServerSettings,
  signal: AbortSignal,
): Promise<Finding> {
  const ended = new AbortController();
  await WalReceiver.open(session, AbortSignal.any([signal, ended.signal])).finally(() => ended.abort());
  return ok('streaming', `the role ${role} may run wal-stream, with which a lost host takes only a second of commits`);
}
