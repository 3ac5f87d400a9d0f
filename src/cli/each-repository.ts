import { BackupError, redactSecrets, toBackupError } from '../common/errors.js';
import type { JobOptions } from '../common/progress.js';
import { locationOf } from '../repository/input.js';
import { formatStorageUrl } from '../storage/drivers.js';
import type { Command, Outcome } from './command.js';
import type { Settings } from './options/options.js';
import { formatDuration } from './output/format.js';

type Times = Pick<Settings, 'timeout' | 'finishWithin'>;

interface Visit {
  readonly url: string;
  readonly name: string | undefined;
  readonly run: (job: JobOptions, share: Times) => Promise<Outcome>;
}

/** Runs a command in one repository after another. One that fails does not keep the others from their turn. */
export async function inEachRepository(
  visits: readonly Visit[],
  job: JobOptions,
  shape: Command['inEachRepository'],
  times: Times = {},
): Promise<Outcome> {
  const startedAtMs = performance.now();
  // A mistyped URL is refused before anything is changed anywhere.
  const checked = visits.map((visit) => ({ ...visit, url: plainUrl(visit.url) }));
  const outcomes: Outcome[] = [];
  const failures: BackupError[] = [];
  const repos: object[] = [];
  const lines: string[] = [];
  const warnings: string[] = [];
  for (const [index, { url, name, run }] of checked.entries()) {
    const labelled = (text: string): string => `${name ?? url}: ${text}`;
    lines.push('', name === undefined ? `Repository ${url}` : `Repository ${name} (${url})`);
    try {
      const share = shareOf(times, performance.now() - startedAtMs, checked.length - index);
      const outcome = await run({ ...job, onWarning: (warning) => job.onWarning?.(labelled(warning)) }, share);
      outcomes.push(outcome);
      repos.push({ name, url, ok: true, ...outcome.result });
      lines.push(...outcome.lines.map((line) => line && `  ${line}`));
      warnings.push(...(outcome.warnings ?? []).map(labelled));
    } catch (thrown) {
      if (job.signal?.aborted) throw thrown;
      const { code, message, hint, cause } = toBackupError(thrown);
      failures.push(new BackupError(code, labelled(message), { hint, cause }));
      repos.push({ name, url, ok: false, error: { code, message: redactSecrets(message), hint: redactSecrets(hint) } });
      lines.push('  FAILED');
    }
  }
  const [first] = failures;
  if (first && outcomes.length === 0) {
    throw new BackupError(first.code, failures.map(({ message }) => message).join('; '), first);
  }
  const damaged = outcomes.some((outcome) => outcome.damaged);
  return {
    result: { ...(shape === 'beside the first' && outcomes[0]?.result), ok: !first && !damaged, repos, warnings },
    lines: lines.slice(1),
    warnings,
    isSummary: outcomes.every((outcome) => outcome.isSummary),
    damaged,
    failures,
  };
}

/** The times hold for the whole command: a visit may use up the timeout, but aims for its part of what is left. */
function shareOf({ timeout, finishWithin }: Times, elapsedMs: number, visitsLeft: number): Times {
  if (timeout !== undefined && timeout - elapsedMs < 1) {
    throw new BackupError('TIMEOUT', `the timeout of ${formatDuration(timeout / 1000)} ran out before its turn`, {
      hint: 'raise --timeout, or run it for this repository alone',
    });
  }
  return {
    ...(timeout !== undefined && { timeout: Math.round(timeout - elapsedMs) }),
    ...(finishWithin !== undefined && {
      finishWithin: Math.max(1, Math.round((finishWithin - elapsedMs) / visitsLeft)),
    }),
  };
}

/** As the library reports it: without the key file, and the same however it was spelt. */
function plainUrl(url: string): string {
  return formatStorageUrl(locationOf(url));
}
