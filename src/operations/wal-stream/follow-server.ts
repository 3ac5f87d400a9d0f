// Keeps a replication connection to the server of a directory whenever that is a primary.
import { setTimeout as sleep } from 'node:timers/promises';
import { BackupError, hasCode, toBackupError } from '../../common/errors.js';
import { type Job, runJob } from '../../job/job.js';
import { connect } from '../../postgres/client/connect.js';
import { identifyServer } from '../../postgres/client/server-checks.js';
import type { Session } from '../../postgres/client/session.js';
import { WalReceiver } from '../../postgres/client/wal-receiver.js';
import { namesStandby, UNCONFIRMED_HINT } from '../../postgres/config/standby-names.js';
import { type DataDirectory, inspectDataDirectory } from '../../postgres/data-directory.js';
import { type Postmaster, readPostmaster } from '../../postgres/postmaster-pid.js';
import { formatLsn } from '../../postgres/wal/lsn.js';
import { identifySource } from '../../repository/format/source-identity.js';
import { keepDesk } from './desk.js';
import { essentialOf, type Lane, type LaneContext } from './lane.js';
import type { Reception } from './reception.js';

const LOOK_INTERVAL_MS = 250;
const RETRY_MS = 1000;
/** Further behind than this, it connects again at the server's latest segment. Those between are archived from pg_wal. */
const BEHIND_SEGMENTS_MAX = 4;
const GATHER = { shareOfInterval: 0.05, msMax: 50 };

export interface Following extends Pick<LaneContext, 'feed' | 'intervalMs' | 'warn' | 'note'> {
  readonly dir: string;
  readonly source: string | undefined;
  readonly dbname: string | undefined;
  readonly lanes: readonly Lane[];
}

/** Resolves once `signal` aborts. Until it has streamed once, it rejects on what only the user can mend. */
export async function followServer(following: Following, signal: AbortSignal): Promise<void> {
  const { feed, warn, note } = following;
  while (!signal.aborted) {
    let nextAtMs = performance.now() + RETRY_MS;
    try {
      const primary = await findPrimary(following.dir);
      if (typeof primary === 'string') {
        note(`waiting: ${primary}`);
        nextAtMs = performance.now() + LOOK_INTERVAL_MS;
      } else await runJob({ signal, onWarning: warn }, (job) => receive(job, primary, following));
    } catch (thrown) {
      if (signal.aborted) return;
      const error = toBackupError(thrown);
      if (!feed.reception && isMistake(error)) throw error;
      if (isServerGone(error)) note(`waiting: ${error.message}`);
      else warn(`no WAL is being received: ${error.message}; ${error.hint}`);
    }
    await sleep(Math.max(0, nextAtMs - performance.now()), undefined, { signal }).catch(() => {});
  }
}

interface Primary {
  readonly cluster: DataDirectory;
  readonly postmaster: Postmaster;
}

/** Or else why there is none. */
async function findPrimary(dir: string): Promise<Primary | string> {
  const postmaster = await readPostmaster(dir);
  const cluster = postmaster && (await inspectDataDirectory(dir));
  if (!postmaster || !cluster) return 'the server is not running';
  if (cluster.control.state === 'in archive recovery') return 'the server is a standby, and only a primary is streamed';
  const isPrimary = postmaster.isReady && cluster.control.state === 'in production';
  return isPrimary ? { cluster, postmaster } : 'the server is starting or stopping';
}

async function receive(job: Job, { cluster, postmaster }: Primary, following: Following): Promise<void> {
  const { dir, dbname, feed, intervalMs, lanes, note } = following;
  const ended = new AbortController();
  job.signal.addEventListener('abort', () => ended.abort());
  job.defer(() => ended.abort());
  const session = await connect({ dir, postmaster, dbname, inAnyDatabase: true, signal: job.signal, warn: () => {} });
  await checkPrimary(session, { cluster, postmaster }, following).finally(() => session.close());
  const receiver = await WalReceiver.open(session, ended.signal);
  const { timeline, lsn } = await receiver.position();

  const { systemId, walSegmentSize } = cluster.control;
  const startLsn = lsn - (lsn % BigInt(walSegmentSize));
  const { id: source } = identifySource({ systemId, dir }, '', following.source);
  let [reception, desk]: [Reception?, Promise<void>?] = [];
  let isBehind = false;
  const receiving = receiver.receive(
    { timeline, lsn: startLsn },
    {
      gatherMs: Math.min(intervalMs * GATHER.shareOfInterval, GATHER.msMax),
      onStart() {
        const begun = feed.begin({ cluster, source }, { timeline, startLsn });
        if (intervalMs === 0) begun.onDurable = () => receiver.confirm(durableLsn(begun, lanes));
        [reception, desk] = [begun, keepDesk(begun, lanes, ended.signal)];
        note(`streaming timeline ${timeline} of ${source} from ${formatLsn(startLsn)}`);
      },
      onWal(wal, behindBytes) {
        reception?.take(wal);
        isBehind = behindBytes > BEHIND_SEGMENTS_MAX * walSegmentSize;
        if (isBehind) ended.abort();
      },
    },
  );
  await receiving
    .catch((error: unknown) => (isBehind ? undefined : Promise.reject(error)))
    .finally(() => {
      ended.abort();
      return desk;
    });
}

function durableLsn(reception: Reception, all: readonly Lane[]): bigint {
  const { lanes, needsAll } = essentialOf(all);
  return lanes.map((lane) => lane.durableLsn(reception)).reduce((a, b) => (a < b === needsAll ? a : b));
}

async function checkPrimary(session: Session, { cluster, postmaster }: Primary, following: Following): Promise<void> {
  const { archiveMode } = await identifyServer(session, cluster, postmaster);
  if (archiveMode === 'off') {
    throw new BackupError(
      'POSTGRES_SETTING',
      'archive_mode is off, so the server would not keep WAL until it is stored',
      {
        hint: 'turn archiving on with `direct-backup setup`, or for a restored copy with `direct-backup adopt`',
      },
    );
  }
  const { name, standbys } = await session.queryRow<{ name: string; standbys: string }>(
    `SELECT current_setting('application_name') AS name, current_setting('synchronous_standby_names') AS standbys`,
  );
  const isNamed = namesStandby(standbys, name);
  if (following.intervalMs === 0 && !isNamed && !namesStandby(standbys, '*'))
    following.warn(`commits do not wait for this service until synchronous_standby_names has "${name}"`);
  if (following.intervalMs > 0 && isNamed)
    following.warn(`COMMITS MAY HANG: they wait for "${name}", and this service confirms none; ${UNCONFIRMED_HINT}`);
}

function isMistake(error: BackupError): boolean {
  const isRefused = hasCode(error.cause, '28000', '28P01', '3D000', '42501', 'POSTGRES_CONNECTION');
  return isRefused || !hasCode(error, 'POSTGRES_CONNECTION', 'CLUSTER_NOT_CLEAN');
}

/** As after a crash, or while it stops. */
function isServerGone(error: BackupError): boolean {
  return hasCode(error, 'CLUSTER_NOT_CLEAN') || hasCode(error.cause, '57P03', 'ENOENT', 'ECONNREFUSED');
}
