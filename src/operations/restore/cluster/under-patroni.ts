// Patroni throws away the recovery settings of a directory that it starts, and with them the WAL that was to be replayed.
import { join } from 'node:path';
import { usageError } from '../../../common/errors.js';
import { linkStatus } from '../../../common/live-files.js';
import { debianClusterOf } from '../../../postgres/config/debian-cluster.js';
import type { Entry } from '../../../repository/spans/file-list.js';
import type { Method, MethodOptions } from '../recovery/method.js';

/** Patroni keeps this in every data directory that it runs. */
export const PATRONI_FILE = 'patroni.dynamic.json';

/** The cluster's name for pg_ctlcluster, unless Patroni starts it, as it may in Debian's layout too. */
export function startedByDebian(dir: string, configFile: string | null): string | null {
  return linkStatus(join(dir, PATRONI_FILE)) ? null : debianClusterOf(configFile);
}

/** Refuses to leave replay to a server that Patroni may start, unless the user has asked for that. */
export async function checkReplayUnderPatroni(
  method: Method,
  backup: { entries(): AsyncIterable<Entry> },
  { standby, noRecover }: MethodOptions,
  warn: (warning: string) => void,
): Promise<void> {
  if (method.kind !== 'server' || standby) return;
  for await (const { path } of backup.entries()) {
    if (path !== PATRONI_FILE) continue;
    const byHand = 'start it with pg_ctl, and stop it once recovery has ended, before Patroni gets it';
    if (noRecover) return warn(`Patroni would start this cluster WITHOUT ITS RECOVERY; ${byHand}`);
    throw usageError(
      `cannot recover the cluster, because ${method.why}, and Patroni would start it without recovery`,
      `name Patroni's bin_dir with --pg-bin; or pass --no-recover, ${byHand}`,
    );
  }
}
