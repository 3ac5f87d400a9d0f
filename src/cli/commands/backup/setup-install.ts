import { createInterface } from 'node:readline/promises';
import { BackupError, redactSecrets, usageError } from '../../../common/errors.js';
import type { JobOptions } from '../../../common/progress.js';
import { type InstallPlan, planInstall } from '../../../operations/setup/install/install.js';
import type { InstallOptions } from '../../../operations/setup/install/installation.js';
import type { Outcome } from '../../command.js';
import { printable } from '../../output/escape.js';
import { columnsOf, wrap } from '../../output/wrap.js';

/** `setup --install`: shows the plan, gets leave for it, and carries it out. */
export async function installWithConsent(
  options: InstallOptions,
  { yes, dryRun = false }: { readonly yes: boolean | undefined; readonly dryRun: boolean | undefined },
  job: JobOptions,
  note: (text: string) => void,
): Promise<Outcome> {
  const warnings = new Set<string>();
  const onWarning = (warning: string): void => {
    warnings.add(redactSecrets(warning));
    job.onWarning?.(warning);
  };
  const plan = await planInstall(options, { ...job, onWarning });
  const { dir, unit, steps, pending } = plan;
  const hasChanges = steps.some(({ isCheck }) => !isCheck);
  const resultWith = (facts: readonly string[]): object => ({
    dir,
    unit,
    dryRun,
    changed: hasChanges && !dryRun,
    steps: steps.map(({ text, details = [] }) => ({ text, details })),
    facts,
    pending,
    warnings: [...warnings],
  });
  if (dryRun) return { result: resultWith([]), lines: [...describePlan(plan), '', 'Nothing was changed (--dry-run).'] };

  if (hasChanges) {
    const { stderr, env } = process;
    const lines = describePlan(plan).flatMap((line) => wrap(printable(line), columnsOf(stderr, env)));
    stderr.write(`${lines.join('\n')}\n\n`);
    if (!yes) await ask(job.signal);
  }
  const facts = await plan.apply(note);
  const done = pending.length > 0 ? `Installed for ${dir}, but NOT FINISHED.` : `Installed for ${dir}.`;
  const lines = [hasChanges ? done : `Nothing to change for ${dir}.`, ...facts, ...describePending(plan)];
  return { result: resultWith(facts), lines, isSummary: pending.length === 0 };
}

function describePlan(plan: InstallPlan): string[] {
  return [
    plan.steps.length > 0 ? `The plan for ${plan.dir}:` : `Nothing to change for ${plan.dir}.`,
    ...plan.steps.flatMap(({ text, details = [] }, index) => [
      `${String(index + 1).padStart(2)}. ${text}`,
      ...details.map((line) => `    ${line}`),
    ]),
    ...describePending(plan),
  ];
}

function describePending({ pending }: InstallPlan): string[] {
  return pending.length > 0 ? ['', 'Left for you to do:', ...pending.map((text) => `  ${text}`)] : [];
}

async function ask(signal: AbortSignal | undefined): Promise<void> {
  const { stdin: input, stderr: output } = process;
  if (!input.isTTY || !output.isTTY) {
    throw usageError('there is no terminal on which to ask, so nothing was changed', 'add --yes to go ahead');
  }
  // The terminal stays in its usual mode, so that Ctrl-C is a signal as everywhere else.
  const lines = createInterface({ input, terminal: false, signal });
  output.write('Go ahead? [y/N] ');
  const { value = '' } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  if (/^y(es)?$/i.test(value.trim())) return;
  throw new BackupError('ABORTED', 'nothing was changed', { hint: 'answer y to go ahead' });
}
