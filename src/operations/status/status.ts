import { hostname } from 'node:os';
import { WalArchive } from '../../archive/archive.js';
import { BackupError, toBackupError } from '../../common/errors.js';
import { resolveGiven } from '../../common/paths.js';
import type { JobOptions } from '../../common/progress.js';
import { type Job, runJob } from '../../job/job.js';
import { type Mirror, openWalRepositories, workingRepository } from '../../mirrors/mirror-set.js';
import { type DataDirectory, inspectDataDirectory } from '../../postgres/data-directory.js';
import { checkSourceName, identifySource } from '../../repository/format/source-identity.js';
import { HostCache } from '../../repository/host-cache.js';
import { defaultRepositoryPath } from '../../repository/host-state.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import type { OpenedRepository } from '../../repository/open.js';
import { placeOf } from '../../storage/drivers.js';
import { type Forecast, forecastRestore, refusedOutlook } from '../list/outlook.js';
import type { StoredWal } from './check-archiving.js';
import { checkBacklog } from './check-backlog.js';
import { checkCredentials } from './check-credentials.js';
import { checkServer } from './check-server.js';
import { checkConfirming, checkStreaming } from './check-streaming.js';
import { readLimits, type StatusLimits, type Thresholds } from './limits.js';
import type { RepositoryStatus, StatusFinding, StatusProblem, StatusResult } from './report.js';
import { judgeSource, readSources, type SourceChoice, type SourceFacts } from './sources.js';

/** Where `status` looks, and what it calls unhealthy. */
export interface StatusOptions extends JobOptions, KeyOptions, StatusLimits {
  readonly repo?: RepositoryInput | readonly RepositoryInput[] | undefined;
  /** Only the source in this directory; a cluster is also compared with what is stored. */
  readonly dir?: string | undefined;
  /** Only this source, by name or identifier. */
  readonly source?: string | undefined;
}

export function status(options: StatusOptions = {}): Promise<StatusResult> {
  return runJob(options, async (job) => {
    const limits = readLimits(options);
    const { cluster, wanted } = await chooseSource(options);
    const choice = { wanted, isOfDirectory: options.dir !== undefined };
    const inputs = [options.repo ?? []].flat();
    // With the WAL commands' retry policy: a report that is due every minute cannot sit out an outage.
    const opened = await openWalRepositories(
      job,
      inputs.length > 0 ? inputs : [defaultRepositoryPath()],
      options,
      () => ({}),
    );
    const nowMs = Date.now();
    const checked = await Promise.all(opened.map((one) => checkRepository(one, choice, limits, nowMs)));
    job.signal.throwIfAborted();
    const forecasts = await forecastAll(job, checked, nowMs);
    const repos = checked.map(({ repo }) => repo);
    const walAges = repos.flatMap(({ sources }) => sources.flatMap(({ lastWal }) => lastWal?.ageSeconds ?? []));
    const { backlog = null, findings = [] } = cluster ? await checkBacklog(cluster, walAges, limits, nowMs) : {};
    const restores = forecasts.map(({ outlook }) => outlook);
    let unstoredSeconds = 0;
    // Without every repository, what is lacking is unknown.
    if (cluster && backlog && repos.every(({ readable }) => readable)) {
      const [only] = forecasts.length === 1 ? forecasts : [];
      const stored = checked.flatMap(({ stored }) => stored);
      const compared = await checkServer(cluster, stored, only?.plan?.replay ?? null, nowMs, job.signal);
      findings.push(...compared.findings.filter(({ check }) => !findings.some((known) => known.check === check)));
      if (only && compared.lossSeconds !== null) restores[0] = { ...only.outlook, lossSeconds: compared.lossSeconds };
      unstoredSeconds = compared.isLive ? (compared.lossSeconds ?? 0) : 0;
      const streams = repos.flatMap(({ sources }) => sources.flatMap(({ stream }) => stream ?? []));
      if (compared.isLive) findings.push(...(await checkConfirming(cluster.dir, streams)));
    }
    const stopped = stoppedStreams(repos, cluster && { dir: cluster.dir, seconds: unstoredSeconds });
    const problems = [...checked.flatMap((one) => one.problems), ...stopped, ...findings.map(placed(null, null))];
    const checkedAt = new Date(nowMs).toISOString();
    return { ok: problems.length === 0, checkedAt, restores, repos, backlog, problems, warnings: job.warnings };
  });
}

function stoppedStreams(
  repos: readonly RepositoryStatus[],
  unstored: Parameters<typeof checkStreaming>[1],
): StatusProblem[] {
  // The one that cannot be read may be the one that is streamed to.
  if (!repos.every(({ readable }) => readable)) return [];
  const sources = repos.flatMap((repo) => repo.sources).filter(({ retiredBy }) => retiredBy === null);
  return [...new Set(sources.map(({ source }) => source))].flatMap((source) => {
    const streams = sources.flatMap((one) => (one.source === source && one.stream) || []);
    return checkStreaming(streams, unstored).map(placed(null, source));
  });
}

/** A restore that is given several repositories plans from them all together. */
async function forecastAll(job: Job, checked: readonly CheckedRepository[], nowMs: number): Promise<Forecast[]> {
  const all = checked.flatMap(({ facts }) => facts);
  const live = all.filter(({ shown }) => shown.retiredBy === null || all.every((other) => other.shown.retiredBy));
  if (checked.length === 1) return live.map(({ scan }) => scan);
  const [outage] = checked.flatMap(({ outage }) => outage ?? []);
  const opened = checked.flatMap(({ opened }) => opened ?? []);
  const forecasts: Forecast[] = [];
  for (const [source, argument] of new Map(live.map(({ scan }) => [scan.source, scan]))) {
    forecasts.push(
      outage
        ? { plan: null, outlook: refusedOutlook(source, outage) }
        : await forecastRestore(job, opened, argument, nowMs),
    );
  }
  return forecasts;
}

async function chooseSource({
  dir: given,
  source,
}: StatusOptions): Promise<{ cluster: DataDirectory | null; wanted: string | undefined }> {
  if (given === undefined) return { cluster: null, wanted: source };
  const dir = await resolveGiven(given);
  const cluster = await inspectDataDirectory(dir);
  const place = { systemId: cluster?.control.systemId ?? null, dir };
  const { id } = identifySource(place, hostname(), undefined);
  if (source === id || source?.startsWith(`${id}.`)) return { cluster, wanted: source };
  checkSourceName(source);
  return { cluster, wanted: identifySource(place, hostname(), source).id };
}

interface CheckedRepository {
  readonly repo: RepositoryStatus;
  readonly problems: readonly StatusProblem[];
  readonly facts: readonly SourceFacts[];
  readonly stored: readonly StoredWal[];
  /** One of these two is set. */
  readonly opened?: OpenedRepository;
  readonly outage?: BackupError;
}

async function checkRepository(
  given: Mirror,
  choice: SourceChoice,
  limits: Thresholds,
  nowMs: number,
): Promise<CheckedRepository> {
  const { url, job, optional } = given;
  const problems: StatusProblem[] = [];
  try {
    const repository = workingRepository(given);
    const opened = { repository, optional, description: null };
    const cache = await HostCache.load(`${placeOf(url)} ${choice.wanted ?? ''}`);
    repository.cache = cache;
    job.defer(() => cache.save());
    const facts = await readSources(job, opened, choice, nowMs, (text) => job.warn(`${url}: ${text}`));
    const sources = facts.map((one) => {
      const findings = judgeSource(one, limits, nowMs);
      problems.push(...findings.map(placed(url, one.shown.source)));
      return { ...one.shown, ok: findings.length === 0 };
    });
    if (given.opened?.description) problems.push(...(await checkCredentials(url, nowMs)).map(placed(url, null)));
    if (sources.length === 0) problems.push(placed(url, null)(nothingStored(choice.wanted)));
    const stored = facts.flatMap(({ scan: { source, archive, history } }) =>
      archive
        ? { url, archive: new WalArchive(repository, source, archive.version), listing: archive.listing, history }
        : [],
    );
    return { repo: { url, ok: problems.length === 0, readable: true, sources }, problems, facts, stored, opened };
  } catch (error) {
    const { code, message, hint } = toBackupError(error, job.signal);
    problems.push(placed(url, null)({ check: 'repository', message, hint }));
    const outage = new BackupError(code, `the latest backup is unknown while ${url} cannot be read`, { hint });
    return { repo: { url, ok: false, readable: false, sources: [] }, problems, facts: [], stored: [], outage };
  }
}

function nothingStored(wanted: string | undefined): StatusFinding {
  return {
    check: 'backup-age',
    message: `there is no backup${wanted === undefined ? '' : ` of the source ${JSON.stringify(wanted)}`}`,
    hint: 'take one with `direct-backup push DIR`, or check --repo and --source against `direct-backup list`',
  };
}

function placed(repo: string | null, source: string | null): (finding: StatusFinding) => StatusProblem {
  return ({ check, message, hint }) => ({ check, repo, source, message, hint });
}
