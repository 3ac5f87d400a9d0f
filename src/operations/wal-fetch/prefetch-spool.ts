// A prefetcher's directory, which it shares with the launcher (bin/direct-backup):
//   owner       its process id, then the launcher's key
//   request     from the launcher: "NAME TOKEN" while it waits for a file, "NAME" once it has taken it
//   progress    a number that changes while a store delivers
//   NAME        a whole, verified file
//   miss-TOKEN  the answer to that one request: the file is certainly not in the archive
import { chmod, mkdtemp, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { clusterModes } from '../../postgres/data-directory.js';
import type { RepositorySettings, ResolvedRepository } from '../../repository/input.js';
import { leaveBehind, removeSpools, SPOOLS_PARENT } from '../../workers/spools.js';
import { bundledProgram } from '../../workers/threads.js';

const PREFIX = 'direct-backup-prefetch.';
/** Holds the repositories with their keys. */
const REPOSITORIES_VARIABLE = 'DIRECT_BACKUP_PREFETCH_FROM';

export interface PrefetchSetup {
  readonly spool: string;
  readonly source: string;
  readonly version: number;
  readonly segmentBytes: number;
  /** How many segments it keeps ready. */
  readonly window: number;
  /** The file that the call which started it fetches by itself. */
  readonly after: string;
  readonly plan: string | undefined;
}

/** Replaces any earlier prefetcher, which ends when it finds its directory gone. None can use a caller's own storage. */
export async function startPrefetcher(
  key: string,
  repositories: readonly ResolvedRepository[],
  options: Omit<PrefetchSetup, 'spool'>,
): Promise<void> {
  if (repositories.some(({ place }) => typeof place !== 'string')) return;
  const inputs: RepositorySettings[] = repositories.map(({ place, secret }) => ({ repo: place, ...secret }));
  await removeSpools(PREFIX);
  const spool = await mkdtemp(join(SPOOLS_PARENT, PREFIX));
  const modes = clusterModes('.');
  await chmod(spool, modes.directory);
  const setup: PrefetchSetup = { ...options, spool };
  const args = [bundledProgram('prefetcher'), JSON.stringify(setup)];
  const pid = await leaveBehind(process.execPath, args, { [REPOSITORIES_VARIABLE]: JSON.stringify(inputs) });
  await writeFile(join(spool, 'owner'), `${pid}\n${key}\n`, { mode: modes.file });
}

export interface PrefetchOrders {
  readonly setup: PrefetchSetup;
  readonly inputs: RepositorySettings[];
}

/** In the prefetcher: what it was started with. */
export function readPrefetchOrders(): PrefetchOrders {
  return { setup: JSON.parse(process.argv[2] ?? ''), inputs: JSON.parse(process.env[REPOSITORIES_VARIABLE] ?? '') };
}
