// A server that is back in service while its files are still being downloaded.
import { closeSync, constants, fchmodSync, openSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { BackupError, usageError } from '../../common/errors.js';
import { linkStatus } from '../../common/live-files.js';
import { encodePath } from '../../common/paths.js';
import type { Job } from '../../job/job.js';
import { startSubJobs } from '../../job/sub-jobs.js';
import { LazyTree } from '../../lazy/lazy-tree.js';
import { settingsOnDisk } from '../../postgres/config/discovery.js';
import { adoptCommandFor, readSeal } from '../../postgres/config/seal.js';
import type { Programs } from '../../server/programs.js';
import { lackedServerConfig } from '../adopt/put-back.js';
import { checkHost } from '../restore/check-host.js';
import { recoverSupervised } from '../restore/recovery/supervised.js';
import { requireFreeSpace } from '../restore/target/space.js';
import { clusterAppearance, likelyDatabases, tableOf } from './cluster-files.js';
import { contact, openBackup, startDownloads } from './fetching.js';
import { layOut, planServe, requirePrograms } from './lay-out.js';
import type { ServeOptions } from './options.js';
import { refuseLiveOriginal, serverEnded, startOwnServer } from './own-server.js';
import { pinBackup, releaseEarlierPins, releasePins } from './pins.js';
import type { Running } from './running.js';
import { outlastServers, type Site } from './site.js';
import type { Fill, State } from './state.js';

const RECORD_NAME = 'pages';
const PROGRESS_MS = 250;
/** A short replay is not held up by the download, and a long one does not leave the network idle. */
const HEAD_START_MS = 5000;

/** The files of a fill, and the part of the job that reads the repositories for them. */
interface Filling {
  readonly tree: LazyTree;
  readonly reading: Job;
  readonly pinning: Promise<void>;
  /** Begins the download, unless that is under way. */
  download(): Promise<void>;
}

export async function startFill(job: Job, site: Site, options: ServeOptions): Promise<Running> {
  const { dir } = site;
  const [reading] = startSubJobs(job, 1) as [Job];
  const repositories = await contact(reading, options);
  await releaseEarlierPins(job, repositories, site);
  const plan = await planServe(reading, repositories, site, options);
  const { summary, stored, recovery, programs } = plan;
  await requireFreeSpace(plan.destination, stored, job.warn);
  let pinning = Promise.resolve();
  const laid = await layOut({ job, reading }, site, plan, options, () => {
    pinning = pinBackup(reading, stored, plan.backup, site);
    return openRecord(job, site, constants.O_CREAT | constants.O_EXCL);
  });
  const { tree, locations, points, builder, finisher, config, owner, isolation } = laid;
  const filling = fillingOf(job, { tree, reading, pinning });
  for (const warning of config.warnings) job.warn(warning);
  await refuseLiveOriginal(dir, config.settings, summary.dir);

  let timeline = recovery.report.newTimeline ?? recovery.report.timeline;
  if (recovery.method.kind === 'supervised') {
    const archiveMode = config.settings.get('archive_mode');
    const recovered = await recoverSupervised(job, {
      ...recovery,
      dataDir: dir,
      owner,
      programs,
      isolation,
      archiveMode,
    });
    await finisher.unlock(config.autoText + recovered.moreSettings);
    timeline = recovered.timeline;
  }
  await builder.makeOtherLinks();
  await checkHost(job, plan, { isServed: true });
  await tree.sync((site.state as State).places.map(({ location }) => location));
  const backup = { source: summary.source.id, backup: summary.id, version: programs.version, formerDir: summary.dir };
  const { reachesTime } = recovery.report;
  await site.update({
    phase: 'filling',
    fill: { ...backup, tablespaces: locations.tablespaces, points, reachesTime, timeline },
  });
  return run(job, site, filling, programs, options, false);
}

/** The server recovers from its own WAL, as after any crash. The targets no longer matter. */
export async function resumeFill(job: Job, site: Site, options: ServeOptions): Promise<Running> {
  const { dir } = site;
  const { phase, places, fill } = site.state as State & { fill: Fill };
  if (!options.fill) {
    throw usageError(
      `${dir} holds a \`serve --fill\` that did not end, and may have commits that are nowhere else`,
      'add --fill to resume it, or choose another directory',
    );
  }
  const programs = await requirePrograms(job, fill.version, options);
  if (phase === 'filled') {
    await releasePins(job, null, site);
    return run(job, site, null, programs, options, true);
  }
  job.aftermath = aftermathOf(dir);
  // The files of a volume that is not mounted would pass for dropped ones.
  const dropped = fill.tablespaces
    .filter(({ oid }) => !linkStatus(`${dir}/pg_tblspc/${oid}`))
    .map(({ location }) => location);
  for (const { location } of places.slice(1)) {
    if (dropped.includes(location) || (await site.owns(location))) continue;
    throw new BackupError(
      'PATH_NOT_FOUND',
      `${location} is a part of the cluster in ${dir}, and is not as it was left`,
      {
        hint: 'mount its volume',
      },
    );
  }
  const [reading] = startSubJobs(job, 1) as [Job];
  const repositories = await contact(reading, options);
  const { backup, stored } = await openBackup(reading, repositories, fill);
  const pinning = pinBackup(reading, stored, backup, site);
  const downloads = startDownloads(reading, stored, options, true);
  const recordFd = openRecord(job, site, 0);
  const table = await tableOf(stored.entries(), { dir, tablespaces: fill.tablespaces }, site.ownDir);
  const tree = new LazyTree(job, downloads, {
    source: fill.source,
    table,
    points: fill.points.filter((point) => !dropped.includes(point)),
    recordFd,
    isResumed: true,
    cacheBytes: Number.POSITIVE_INFINITY,
    isReadOnly: false,
    appearance: clusterAppearance(dir),
    likelyDatabases: likelyDatabases(table.files),
    beforeUnmount: () => outlastServers(dir),
  });
  await tree.mount();
  return run(job, site, fillingOf(job, { tree, reading, pinning }), programs, options, true);
}

async function run(
  job: Job,
  site: Site,
  filling: Filling | null,
  programs: Programs,
  options: ServeOptions,
  resumed: boolean,
): Promise<Running> {
  const { dir } = site;
  const { backup, source, formerDir, reachesTime, timeline } = (site.state as State).fill as Fill;
  if (filling) job.aftermath = aftermathOf(dir);
  await refuseLiveOriginal(dir, await settingsOnDisk(dir), formerDir);
  const sealed = (await readSeal(dir))?.hasOwnWal ?? false;
  if (!sealed) await warnOfLackedConfig(job, dir, 'once the download has ended and this command has stopped');
  const { postmaster, host, port } = await startOwnServer(job, dir, programs, options);
  let finishing: Promise<void> | undefined;
  return {
    about: { host, port, id: backup, source, reachesTime, timeline, fill: true, resumed, sealed },
    postmaster,
    tree: filling?.tree ?? null,
    begin() {
      finishing = (filling ? finish(job, site, filling) : Promise.resolve()).then(() => options.onFilled?.());
      finishing.catch(job.fail);
    },
    async stop() {
      if (!(await postmaster.stop('SIGINT'))) throw serverEnded('did not shut down', postmaster, 'see its log');
      // `pg_ctl restart` would take our options from it.
      await rm(encodePath(join(dir, 'postmaster.opts')), { force: true });
      if (!filling || filling.tree.missingBytes === 0) {
        await finishing;
        if (!sealed) await warnOfLackedConfig(job, dir, 'before you start it');
        return;
      }
      await filling.tree.sync();
      throw new BackupError('ABORTED', 'the server has shut down before the download ended', {
        hint: 'nothing is lost',
      });
    },
  };
}

/** From here on the directory starts without us, however this process ends. */
async function finish(job: Job, site: Site, { tree, reading, pinning, download }: Filling): Promise<void> {
  const totalBytes = tree.files.reduce((sum, { size }) => sum + size, 0);
  const report = (): void => {
    job.restartProgress(totalBytes);
    job.advance(Math.max(0, totalBytes - tree.missingBytes));
  };
  report();
  reading.every(PROGRESS_MS, report);
  job.enter('copying');
  await download();
  await tree.sync();
  await tree.reveal();
  await pinning;
  await site.update({ phase: 'filled' });
  job.aftermath = undefined;
  await reading.end();
  job.enter('serving');
}

function fillingOf(job: Job, parts: Omit<Filling, 'download'>): Filling {
  let downloading: Promise<void> | undefined;
  const download = (): Promise<void> => (downloading ??= parts.tree.fill());
  // Under a cap there is no idle network, and the start would wait for the download.
  if (job.caps.readBytes) return { ...parts, download };
  const timer = setTimeout(() => download().catch(job.fail), HEAD_START_MS);
  job.defer(() => clearTimeout(timer));
  return { ...parts, download };
}

async function warnOfLackedConfig(job: Job, dir: string, when: string): Promise<void> {
  const lacked = await lackedServerConfig(dir).catch(() => null);
  if (lacked)
    job.warn(`this host lacks the original's ${lacked}; to put it back, run \`${adoptCommandFor(dir)}\` ${when}`);
}

function openRecord(job: Job, { ownDir }: Site, flags: number): number {
  const fd = openSync(encodePath(join(ownDir, RECORD_NAME)), constants.O_RDWR | flags);
  job.defer(() => closeSync(fd));
  // pg_basebackup fails on a file that the server cannot read.
  fchmodSync(fd, 0o644);
  return fd;
}

function aftermathOf(dir: string): string {
  return `${dir} is incomplete and cannot be started, and the same command resumes it with every commit`;
}
