// The throwaway server: the supervised one that has replayed the WAL simply stays up.
import { chown, mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { BackupError } from '../../common/errors.js';
import { listNames } from '../../common/live-files.js';
import { encodePath } from '../../common/paths.js';
import type { Job } from '../../job/job.js';
import { AUTO_FILE } from '../../postgres/config/seal.js';
import { isHistoryName } from '../../postgres/wal/segment.js';
import { ServerFailure } from '../../server/failure.js';
import { borrowForQueries, PORT, takesSocket } from '../../server/isolation.js';
import type { PostmasterProcess } from '../../server/postmaster.js';
import type { Account } from '../../server/programs.js';
import { SupervisedServer } from '../../server/supervised-server.js';
import { makeWorkDirectory, replayIn, requirePlannedEnd } from '../restore/recovery/supervised.js';
import { contact } from './fetching.js';
import { layOut, planServe } from './lay-out.js';
import type { ServeOptions } from './options.js';
import { releaseEarlierPins } from './pins.js';
import type { Running } from './running.js';
import type { Site } from './site.js';

export async function startCopy(job: Job, site: Site, options: ServeOptions): Promise<Running> {
  const { dir } = site;
  const { port = PORT } = options;
  const repositories = await contact(job, options);
  await releaseEarlierPins(job, repositories, site);
  const plan = await planServe(job, repositories, site, options);
  const { summary, recovery, programs } = plan;
  const { tree, owner, isolation, config } = await layOut({ job, reading: job }, site, plan, options, () => null);

  await rm(encodePath(join(dir, AUTO_FILE)), { force: true });
  borrowForQueries(isolation, config.settings);
  const [workDir, socketDir] = [await makeWorkDirectory(dir, owner), await makeSocketDirectory(job, site, owner)];
  const server = new SupervisedServer(
    job,
    { programs, dataDir: dir, workDir, owner, socketDir, admits: true },
    isolation,
  );
  const settings = options.port === undefined ? {} : await listeningOn(port, dir);
  const replays = recovery.method.kind === 'supervised';
  await (replays ? replayIn(job, server, recovery, settings) : server.start('it does not start', settings)).catch(
    (error: unknown) => Promise.reject(explainPort(error, port)),
  );
  const { reachesTime, newTimeline } = recovery.report;
  const timeline = replays ? newestTimeline(dir) : (newTimeline ?? recovery.report.timeline);
  if (replays) await requirePlannedEnd(dir, recovery.replay, timeline);

  const postmaster = server.postmaster as PostmasterProcess;
  const backup = { id: summary.id, source: summary.source.id, reachesTime, timeline };
  return {
    about: { host: socketDir, port, ...backup, fill: false, resumed: false, sealed: true },
    postmaster,
    tree,
    // Whatever started it again would not know how it is sealed.
    begin: () => void postmaster.ended.then(() => tree.disconnect()).catch(job.fail),
    // Nothing of it is kept, and the job's end makes it quit.
    stop: () => tree.disconnect(),
  };
}

async function makeSocketDirectory(job: Job, { ownDir }: Site, owner: Account | null): Promise<string> {
  let socketDir = join(ownDir, 'socket');
  if (takesSocket(socketDir)) await mkdir(socketDir, { mode: 0o700 });
  else {
    socketDir = await mkdtemp('/tmp/direct-backup-serve-');
    job.defer(() => rm(socketDir, { recursive: true, force: true }));
  }
  if (owner) await chown(socketDir, owner.uid, owner.gid);
  return socketDir;
}

/** Whoever comes by TCP has to pass the original's rules. */
async function listeningOn(port: number, dir: string): Promise<Record<string, string>> {
  const [hba, ident] = [join(dir, 'pg_hba.conf'), join(dir, 'pg_ident.conf')];
  await writeFile(
    encodePath(hba),
    Buffer.concat([Buffer.from('local all all trust\n'), await readFile(encodePath(hba))]),
  );
  return { listen_addresses: 'localhost', port: String(port), hba_file: hba, ident_file: ident };
}

function explainPort(error: unknown, port: number): unknown {
  if (!(error instanceof ServerFailure && error.said.includes('could not create any TCP/IP sockets'))) return error;
  return new BackupError('POSTGRES_FAILED', `the server cannot listen on port ${port} of localhost`, {
    hint: 'give --port one that is free, and above 1023',
    cause: error,
  });
}

// pg_control learns of it only with the next checkpoint.
function newestTimeline(dir: string): number {
  const names = (listNames(join(dir, 'pg_wal')) ?? []).filter(isHistoryName);
  return Number.parseInt(names.at(-1) ?? '1', 16);
}
