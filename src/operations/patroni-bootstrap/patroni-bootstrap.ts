import { chown, rename, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { findArchives } from '../../archive/archive.js';
import { fileError, usageError } from '../../common/errors.js';
import { encodePath } from '../../common/paths.js';
import { runJob } from '../../job/job.js';
import { Repositories } from '../../mirrors/first-answer.js';
import { markedAsClone } from '../../postgres/config/clone-mark.js';
import { AUTO_FILE, readAutoFile } from '../../postgres/config/seal.js';
import { ORIGINAL_FILE } from '../../postgres/file-classes.js';
import { checkSourceName, matchSources } from '../../repository/format/source-identity.js';
import { encodeNotes, type OriginalNotes } from '../restore/cluster/original.js';
import { type RestoreOptions, type RestoreResult, restore } from '../restore/restore.js';

export interface CloneOptions extends RestoreOptions {
  /** The original's name or identifier. `source` is the clone's own name. */
  readonly cloneFrom?: string | undefined;
}

/** Restores the first node of a new Patroni cluster, which archives as Patroni says and runs no subscriptions. */
export async function cloneForPatroni(options: CloneOptions): Promise<RestoreResult> {
  const name = checkCloneName(options);
  await refuseTakenName(name, options);
  const result = await restore({ ...options, source: options.cloneFrom });
  if (!result.dryRun) await markAsClone(result.dir, result.source, name);
  return result;
}

export function checkCloneName({ source, cloneFrom }: Pick<CloneOptions, 'source' | 'cloneFrom'>): string {
  if (!cloneFrom) {
    throw usageError(
      'no source to clone was given',
      'give --clone-from the name or identifier that `direct-backup list` shows',
    );
  }
  checkSourceName(source);
  if (source !== undefined && matchSources([cloneFrom], source).length === 0) return source;
  throw usageError(
    "a clone needs a name of its own, or its WAL and backups would join the original's",
    'give --source a name that no other cluster has',
  );
}

// The original may have it, or an earlier clone, whose WAL has the very names that this one's would get.
function refuseTakenName(name: string, options: CloneOptions): Promise<void> {
  return runJob(options, async (job) => {
    const repositories = await Repositories.open(job, options.repo, options);
    await repositories.contact();
    const found = await repositories.each(async (repository) => [
      ...(await repository.listBackups()),
      ...(await findArchives(repository)),
    ]);
    for (const [number, stored] of found) {
      const sources = stored.map(({ source }) => source);
      const [taken] = matchSources(sources, name);
      if (taken === undefined) continue;
      const { url } = repositories.at(number).storage;
      throw usageError(
        `a clone cannot be named ${name}: ${url} already holds the source ${taken}`,
        'run setup again with another --source; or, if that is an earlier clone, forget it first',
      );
    }
  });
}

/** It goes on under its own name, and `adopt` has nothing of the original's to put back. */
function notesOfClone(dir: string, sourceName: string): OriginalNotes {
  return {
    sourceName,
    isSuccessor: true,
    dir,
    startedAt: new Date().toISOString(),
    configFile: null,
    authFiles: [],
    modes: {},
    serverConfig: 'settled',
    ownConfig: 'settled',
  };
}

// If a crash undoes the last rename, the copy is sealed as before.
async function markAsClone(dir: string, originalId: string, name: string): Promise<void> {
  const files = {
    [ORIGINAL_FILE]: encodeNotes(notesOfClone(dir, name)),
    [AUTO_FILE]: encodePath(markedAsClone(await readAutoFile(dir), originalId)),
  };
  for (const [file, content] of Object.entries(files)) {
    const path = join(dir, file);
    const draft = encodePath(`${path}.new`);
    try {
      const { mode, uid, gid } = await stat(encodePath(join(dir, AUTO_FILE)));
      await writeFile(draft, content, { mode, flush: true });
      await chown(draft, uid, gid);
      await rename(draft, encodePath(path));
    } catch (error) {
      throw fileError(error, `change ${path}`);
    }
  }
}
