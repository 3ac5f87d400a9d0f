import { hostname } from 'node:os';
import { toBackupError } from '../errors.js';
import { resolveGiven } from '../io/real-path.js';
import { runJob } from '../pipeline/job.js';
import type { KeyOptions, RepositoryInput } from '../pipeline/repository-input.js';
import { type DataDirectory, inspectDataDirectory } from '../postgres/data-directory.js';
import type { JobOptions } from '../progress.js';
import { defaultRepositoryPath } from '../repository/host-state.js';
import { checkSourceName, identifySource } from '../repository/source-identity.js';
import { openWalRepositories, type WalRepository, workingRepository } from '../wal/wal-repositories.js';
import { checkBacklog } from './check-backlog.js';
import { judgeSource } from './judge-source.js';
import { type Limits, readLimits, type StatusLimits } from './limits.js';
import { readSources } from './read-sources.js';
import type { Finding, RepositoryStatus, StatusProblem, StatusResult } from './report.js';

/** Where `status` looks, and what it calls unhealthy. */
export interface StatusOptions extends JobOptions, KeyOptions, StatusLimits {
  readonly repo?: RepositoryInput | readonly RepositoryInput[] | undefined;
  /** Only the source in this directory; for a cluster, its backlog too. */
  readonly dir?: string | undefined;
  /** Only this source, by name or identifier. */
  readonly source?: string | undefined;
}

/**
 * The health of the backups, for monitoring. It writes nothing and connects to no database. Ill health, a repository
 * that cannot be read included, is in the result; only a wrong option or a `dir` that cannot be read rejects.
 */
export function status(options: StatusOptions = {}): Promise<StatusResult> {
  return runJob(options, async (job) => {
    const limits = readLimits(options);
    const { cluster, wanted } = await chooseSource(options);
    const inputs = [options.repo ?? []].flat();
    // With the WAL commands' patience: a report that is due every minute cannot sit out an outage.
    const opened = await openWalRepositories(
      job,
      inputs.length > 0 ? inputs : [defaultRepositoryPath()],
      options,
      () => ({}),
    );
    const nowMs = Date.now();
    const checked = await Promise.all(opened.map((one) => checkRepository(one, wanted, limits, nowMs)));
    job.signal.throwIfAborted();
    const repos = checked.map(({ repo }) => repo);
    const walAges = repos.flatMap(({ sources }) => sources.flatMap(({ lastWal }) => lastWal?.ageSeconds ?? []));
    const { backlog = null, findings = [] } = cluster ? await checkBacklog(cluster, walAges, limits, nowMs) : {};
    const problems = [...checked.flatMap((one) => one.problems), ...findings.map(placed(null, null))];
    const checkedAt = new Date(nowMs).toISOString();
    return { ok: problems.length === 0, checkedAt, repos, backlog, problems, warnings: job.warnings };
  });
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

async function checkRepository(
  opened: WalRepository,
  wanted: string | undefined,
  limits: Limits,
  nowMs: number,
): Promise<{ repo: RepositoryStatus; problems: StatusProblem[] }> {
  const { url, job } = opened;
  const problems: StatusProblem[] = [];
  try {
    const found = await readSources(workingRepository(opened), wanted, nowMs, (text) => job.warn(`${url}: ${text}`));
    const sources = found.map((facts) => {
      const { source, lastBackup, lastWal, lastDrill, recoverable, gaps } = facts;
      const findings = judgeSource(facts, limits);
      problems.push(...findings.map(placed(url, source)));
      return { source, ok: findings.length === 0, lastBackup, lastWal, lastDrill, recoverable, gaps };
    });
    if (sources.length === 0) problems.push(placed(url, null)(nothingStored(wanted)));
    return { repo: { url, ok: problems.length === 0, readable: true, sources }, problems };
  } catch (error) {
    const { message, hint } = toBackupError(error, job.signal);
    problems.push(placed(url, null)({ check: 'repository', message, hint }));
    return { repo: { url, ok: false, readable: false, sources: [] }, problems };
  }
}

function nothingStored(wanted: string | undefined): Finding {
  return {
    check: 'backup-age',
    message: `there is no backup${wanted === undefined ? '' : ` of the source ${JSON.stringify(wanted)}`}`,
    hint: 'take one with `direct-backup push DIR`, or check --repo and --source against `direct-backup list`',
  };
}

function placed(repo: string | null, source: string | null): (finding: Finding) => StatusProblem {
  return ({ check, message, hint }) => ({ check, repo, source, message, hint });
}
