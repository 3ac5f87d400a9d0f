import { dirname, resolve } from 'node:path';
import { usageError } from '../../../common/errors.js';
import { isWithin, resolveExisting } from '../../../common/paths.js';
import { accountName } from '../../../linux/accounts.js';
import type { Replay } from '../../../recovery/plan.js';
import { type Account, findPrograms, type Programs, runProgram } from '../../../server/programs.js';

/** How a restored cluster gets to its target. */
export type Method =
  /** It was shut down cleanly, just there. With an archive it gets a new timeline, so that it cannot clash with that. */
  | { readonly kind: 'as it is' | 'new timeline' }
  | { readonly kind: 'supervised'; readonly programs: Programs }
  /** Replay is left to the server that the user starts. */
  | { readonly kind: 'server'; readonly why: string };

export interface MethodOptions {
  /** Leave replay to the server, when it is started. */
  readonly noRecover?: boolean | undefined;
  /** The directory of PostgreSQL's programs, of the backup's major version. */
  readonly pgBin?: string | undefined;
  readonly standby?: boolean | undefined;
}

interface Context {
  readonly dir: string;
  /** Null for this user. */
  readonly owner: Account | null;
  readonly signal: AbortSignal;
  readonly warn: (warning: string) => void;
}

export async function chooseMethod(replay: Replay, options: MethodOptions, context: Context): Promise<Method> {
  const { standby, noRecover, pgBin } = options;
  if (standby) return { kind: 'server', why: 'it is to be a standby' };
  if (!replay.hasRecords && replay.walPath.carried.control.state === 'shut down')
    return { kind: replay.timelines.isEmpty ? 'as it is' : 'new timeline' };
  if (noRecover) return { kind: 'server', why: '--no-recover was given' };

  const { version } = replay.backup.cluster;
  const programs = await findPrograms({ version, pgBin, signal: context.signal });
  if ('why' in programs && pgBin !== undefined) {
    throw usageError(
      programs.why,
      `give --pg-bin the directory that holds postgres of version ${version}, or use --no-recover`,
    );
  }
  const why =
    'why' in programs ? `${programs.why} (--pg-bin names another)` : await whyOwnerCannotRun(programs, context);
  if (why === null) return { kind: 'supervised', programs: programs as Programs };
  context.warn(`replay is left to the server, because ${why}`);
  return { kind: 'server', why };
}

/** Root may restore to a place that the owner will reach only later, through a mount, say. */
async function whyOwnerCannotRun(programs: Programs, { dir, owner, signal }: Context): Promise<string | null> {
  if (!owner) return null;
  if (owner.uid === 0) return 'the directory will belong to root, as whom PostgreSQL does not run';
  const { existing } = await resolveExisting(dirname((await resolveExisting(resolve(dir))).real));
  for (const path of [existing, `${programs.dir}/postgres`]) {
    if (isWithin(path, dir) || (await runProgram('/bin/sh', ['-c', 'test -x "$1"', 'sh', path], { owner, signal })).ok)
      continue;
    return `the directory's owner, ${accountName('user', owner.uid) ?? `user ${owner.uid}`}, cannot reach ${path}`;
  }
  return null;
}
