import { lchown, lstat, mkdir, readdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import { type BackupError, hasCode, toBackupError } from '../../../common/errors.js';
import { exists } from '../../../common/optional-file.js';
import { shellWord } from '../../../common/text.js';
import { locationOf, resolveRepository } from '../../../repository/input.js';
import { runProgram } from '../../../server/programs.js';
import { isRemoteUrl } from '../../../storage/drivers.js';
import type { PruneResult } from '../../prune/prune.js';
import type { StatusResult } from '../../status/report.js';
import { CommandLines } from '../files/command-lines.js';
import { hasRule, INIT, type JobTemplate, PRUNE, STATUS } from '../files/jobs.js';
import { runAsOwner } from './as-owner.js';
import { type Installation, ownerName, refusal, type Step } from './installation.js';

const LIST: JobTemplate = { command: 'list', options: [] };

export interface RepositoryPlan {
  readonly steps: readonly Step[];
  /** At least one of them does. */
  readonly exist: boolean;
  /** Each has a backup of this cluster. */
  readonly haveBackups: boolean;
}

/** `wasInstalled` says whether an earlier run has set the jobs to use a repository. */
export async function planRepositories(
  installation: Installation,
  wasInstalled: (url: string) => boolean,
): Promise<RepositoryPlan> {
  const { cluster, commands, options } = installation;
  await checkKeyFiles(installation);
  const health = cluster.systemId === null ? null : await readHealth(installation);
  const steps: Step[] = [];
  const doubtful = health?.repos.every(({ readable }) => readable) ? [] : (commands.settingsOf(INIT).repos ?? []);
  for (const [index, repo] of doubtful.entries()) {
    const url = commands.urlsOf()[index] ?? repo;
    const own = new CommandLines(cluster, { ...options, repos: [repo] });
    if (await isThere(installation, own, url)) continue;
    if (wasInstalled(url)) {
      throw refusal(
        `the repository ${shown(url)}, which the installed jobs use, is not there`,
        `check that its volume is mounted; to start a new one, run \`direct-backup init\` as ${ownerName(installation)}`,
        'REPOSITORY_NOT_FOUND',
      );
    }
    steps.push(await creation(installation, own, url));
  }
  return { steps, exist: steps.length < commands.urlsOf().length, haveBackups: health !== null && hasBackups(health) };
}

export function readHealth(installation: Installation): Promise<StatusResult> {
  return runAsOwner(installation, installation.commands.of(STATUS));
}

export function hasBackups({ repos }: StatusResult): boolean {
  return repos.every(({ sources }) => sources.some(({ lastBackup }) => lastBackup !== null));
}

/** Nothing is pruned unseen, and backups that were kept by other rules never fall to the default ones. */
export async function previewPrune(installation: Installation): Promise<void> {
  const { commands, options, warn } = installation;
  type Preview = Partial<PruneResult> & { readonly repos?: readonly Partial<PruneResult>[] };
  const preview = await runAsOwner<Preview>(installation, [...commands.of(PRUNE), '--dry-run']).catch(
    (error: unknown): Preview => {
      if (hasCode(error, 'REPOSITORY_NOT_FOUND', 'STORAGE_NOT_FOUND', 'SOURCE_NOT_FOUND')) return {};
      throw error;
    },
  );
  const ids = [...new Set((preview.repos ?? [preview]).flatMap(({ removed = [] }) => removed.map(({ id }) => id)))];
  if (ids.length === 0) return;
  const loss = `the prune timer will delete ${ids.length} of the backups that are there, the newest being ${ids.sort().at(-1)}`;
  const configured = options.configuration?.settingsOf?.(PRUNE.command) ?? {};
  if (hasRule(options) || hasRule(configured) || configured.reposWithRules?.length) warn(loss);
  else throw refusal(`by the default rules, ${loss}`, 'say what to keep, with --keep-within or another --keep rule');
}

async function checkKeyFiles(installation: Installation): Promise<void> {
  for (const url of installation.commands.urlsOf()) {
    const secret = secretOf(installation, url);
    if (!secret || !('keyFile' in secret) || (await exists(secret.keyFile))) continue;
    const path = shellWord(secret.keyFile);
    const make = `openssl rand -hex 32 | install -m 600 -o ${ownerName(installation)} /dev/stdin ${path}`;
    throw refusal(
      `the key file ${secret.keyFile} does not exist`,
      `put the repository's key there, or for a new repository make one and keep a copy off this host: \`${make}\``,
      'KEY_UNUSABLE',
    );
  }
}

function secretOf({ commands, variables }: Installation, url: string): ReturnType<typeof resolveRepository>['secret'] {
  const { keyFile } = commands.settingsOf(INIT);
  return resolveRepository(url, { keyFile, passphrase: variables.DIRECT_BACKUP_PASSPHRASE }).secret;
}

async function isThere(installation: Installation, own: CommandLines, url: string): Promise<boolean> {
  try {
    await runAsOwner(installation, own.of(LIST));
    return true;
  } catch (error) {
    // A directory is made for it, but no bucket.
    if (hasCode(error, 'REPOSITORY_NOT_FOUND') || (hasCode(error, 'STORAGE_NOT_FOUND') && !isRemoteUrl(url)))
      return false;
    throw explain(installation, toBackupError(error, installation.signal), url);
  }
}

function explain(installation: Installation, error: BackupError, url: string): BackupError {
  const user = ownerName(installation);
  if (!hasCode(error, 'STORAGE_DENIED', 'PERMISSION_DENIED', 'KEY_UNUSABLE'))
    return refusal(error.message, error.hint, error.code);
  const hint =
    isRemoteUrl(url) && error.code === 'STORAGE_DENIED'
      ? `${error.hint}; root's own files, such as ~/.aws, are not used, and sudo drops variables without -E`
      : `the server and the jobs run as ${user}, so give it to that user with chown`;
  return refusal(error.message, hint, error.code);
}

async function creation(installation: Installation, own: CommandLines, url: string): Promise<Step> {
  const location = locationOf(url);
  const path = location.kind === 'directory' ? location.path : null;
  if (path !== null && installation.commands.fallbackRepository === null && !(await exists(dirname(path)))) {
    throw refusal(
      `${dirname(path)}, which is to hold the repository, does not exist`,
      'mount or make it',
      'PATH_NOT_FOUND',
    );
  }
  const kind = secretOf(installation, url) ? 'encrypted: keep a copy of its key off this host' : 'NOT encrypted';
  return {
    text: `Create the repository ${shown(url)}`,
    details: [...(path === null ? [] : [`owned by ${ownerName(installation)}`]), kind],
    async run() {
      if (path !== null) await makeDirectory(installation, path);
      await runAsOwner(installation, own.of(INIT));
    },
  };
}

// The owner tries first, since root has no rights on many NFS mounts. Only an empty directory of root's is given away.
async function makeDirectory({ cluster: { owner }, signal }: Installation, path: string): Promise<void> {
  const script = 'umask 077; mkdir -p -- "$1" && test -w "$1"';
  if (
    (await runProgram('/bin/sh', ['-c', script, 'sh', path], { owner: { uid: owner.uid, gid: owner.gid }, signal })).ok
  )
    return;
  await mkdir(path, { recursive: true, mode: 0o700 });
  const stats = await lstat(path);
  const isEmpty = stats.isDirectory() && (await readdir(path)).every((name) => name === 'lost+found');
  if (isEmpty && stats.uid === 0) await lchown(path, owner.uid, owner.gid);
}

function shown(url: string): string {
  return url.includes('://') ? url.replace(/\?.*/s, '') : url;
}
