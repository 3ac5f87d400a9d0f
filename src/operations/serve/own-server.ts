// The server of a fill. It runs as `pg_ctl start` would have it, but as a child, which cannot outlive its files.
import { join } from 'node:path';
import { within } from '../../common/async.js';
import { BackupError } from '../../common/errors.js';
import { linkStatus } from '../../common/live-files.js';
import type { Job } from '../../job/job.js';
import { accountHome } from '../../linux/accounts.js';
import { readPostmaster } from '../../postgres/postmaster-pid.js';
import { factsOf } from '../../postgres/versions.js';
import { PostmasterProcess } from '../../server/postmaster.js';
import type { Programs } from '../../server/programs.js';
import { findLiveOriginal } from '../restore/cluster/live-original.js';
import type { ServeOptions } from './options.js';
import { throughRestarts } from './restarts.js';
import type { WatchedServer } from './running.js';

const POLL_MS = 10;
const LINES_SHOWN = 4;

/** Resolves once it accepts connections. */
export async function startOwnServer(
  job: Job,
  dir: string,
  programs: Programs,
  { port, onLog }: ServeOptions,
): Promise<{ postmaster: WatchedServer; host: string; port: number }> {
  const { uid, gid } = linkStatus(dir) ?? {};
  const owner = process.geteuid?.() === 0 ? { uid: Number(uid), gid: Number(gid) } : null;
  // To the files, the end of this process is a power cut.
  const settings = { ...factsOf(programs.version).onDemandSettings, fsync: 'on', ...(port && { port }) };
  const args = ['-D', dir, ...Object.entries(settings).flatMap(([name, value]) => ['-c', `${name}=${value}`])];
  const { NOTIFY_SOCKET, ...inherited } = process.env;
  const own = Object.entries(inherited).filter(([name]) => !owner || !name.startsWith('XDG_'));
  const env = { ...Object.fromEntries(own), ...(owner && { HOME: accountHome(owner.uid) ?? '/' }) };
  job.signal.throwIfAborted();
  const postmaster = new PostmasterProcess(join(programs.dir, 'postgres'), args, owner, { env, onLog });
  job.signal.addEventListener('abort', () => postmaster.stop('SIGQUIT'));
  job.defer(() => postmaster.stop('SIGQUIT'));
  const ended = postmaster.ended.then(() => 'ended');
  while ((await within(POLL_MS, ended)) !== 'ended') {
    const said = await readPostmaster(dir);
    if (said?.pid === postmaster.pid && said?.isReady)
      return { postmaster: throughRestarts(dir, postmaster, job.signal), host: said.host ?? '', port: said.port ?? 0 };
  }
  throw serverEnded(
    "did not start with the original's configuration",
    postmaster,
    `mend its settings in ${dir}, or give it another --port`,
  );
}

export function serverEnded(how: string, { complaints }: WatchedServer, hint: string): BackupError {
  const said = complaints.slice(-LINES_SHOWN).join(' ') || 'it gave no reason';
  return new BackupError('POSTGRES_FAILED', `the server ${how}: ${said}`, { hint });
}

/** Two primaries would split the archive's history. */
export async function refuseLiveOriginal(
  dir: string,
  settings: ReadonlyMap<string, string> | null,
  formerDir: string,
): Promise<void> {
  const original = await findLiveOriginal(dir, settings, formerDir);
  if (original === null) return;
  throw new BackupError(
    'TARGET_IN_USE',
    `the original is still running in ${original}, and archives where this server would`,
    {
      hint: 'stop it for good first; for a copy, leave out --keep-archiving',
    },
  );
}
