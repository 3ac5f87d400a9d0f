import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { untilAborted } from '../../common/async.js';
import { fileError, usageError } from '../../common/errors.js';
import { listNames } from '../../common/live-files.js';
import { encodePath, isWithin } from '../../common/paths.js';
import { requireFuse } from '../../fuse/mounts.js';
import { type Job, runJob } from '../../job/job.js';
import type { ShownAttributes } from '../../lazy/lazy-backing.js';
import { LazyTree } from '../../lazy/lazy-tree.js';
import { SpanTable } from '../../lazy/span-table.js';
import type { MirroredBackup } from '../../mirrors/backup.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { SERVE_DIRECTORY } from '../../postgres/file-classes.js';
import { makeHole } from '../restore/target/hole.js';
import { checkCacheLimit, contact, limitCache, openBackup, startDownloads } from '../serve/fetching.js';
import { Interrupt } from '../serve/interrupt.js';
import type { OnDemandOptions } from '../serve/options.js';
import { releaseEarlierPins } from '../serve/pins.js';
import { Site } from '../serve/site.js';

/** Which backup `mount` shows, and where. */
export interface MountOptions extends OnDemandOptions {
  /** An id, a unique start of one, or `latest`, which is the default. */
  readonly backup?: string | undefined;
  readonly onReady?: ((mounted: MountedBackup) => void) | undefined;
}

/** A backup whose files can be read in `dir`. */
export interface MountedBackup {
  readonly id: string;
  readonly source: string;
  readonly dir: string;
  readonly files: number;
  readonly bytesTotal: number;
  /** Null for a plain directory. */
  readonly postgres: ClusterInfo | null;
}

/** A backup that `mount` has shown, and has unmounted. */
export interface MountResult extends MountedBackup {
  /** What was fetched for readers, and ahead of them. */
  readonly bytesFetched: number;
  readonly warnings: readonly string[];
}

export async function mount(options: MountOptions): Promise<MountResult> {
  checkCacheLimit(options);
  const interrupt = new Interrupt(options.signal);
  const keepUp = async (job: Job): Promise<MountResult> => {
    requireFuse();
    const site = await Site.open(job, options.dir);
    await releaseEarlierPins(job, null, site);
    const { dir } = site;
    if (site.state || listNames(dir)?.some((name) => name !== 'lost+found'))
      throw usageError(`cannot mount a backup on ${dir}: it is not empty`, 'choose an empty or a new directory');
    const { stored } = await openBackup(job, await contact(job, options), options);
    const tree = await layOut(job, site, stored, options);
    await tree.mount();

    const { id, source, files, bytesTotal, postgres } = stored.summary;
    const mounted = { id, source: source.id, dir, files, bytesTotal, postgres };
    job.enter('serving');
    const asked = interrupt.soften();
    options.onReady?.(mounted);
    await untilAborted(Promise.race([asked, tree.unmounted]), job.signal);
    return { ...mounted, bytesFetched: tree.bytesFetched, warnings: job.warnings };
  };
  return runJob({ ...options, signal: interrupt.signal }, keepUp).finally(() => interrupt.close());
}

/** The files beneath the mount are this user's alone, whatever it shows of them. */
async function layOut(job: Job, site: Site, stored: MirroredBackup, options: MountOptions): Promise<LazyTree> {
  const { dir, ownDir } = site;
  const downloads = startDownloads(job, stored, options, false);
  await site.claim('mount', [], () => makeDirectory(dir));
  const cacheBytes = await limitCache(job, dir, options);
  const table = new SpanTable(ownDir);
  const attributes = new Map<string, ShownAttributes>();
  const links: [target: string, location: string][] = [];
  try {
    for await (const entry of stored.entries()) {
      job.signal.throwIfAborted();
      const { path, mode, uid, gid, mtimeNs } = entry;
      if (isWithin(path, SERVE_DIRECTORY)) continue;
      const location = join(dir, path);
      attributes.set(location, { mode, uid, gid, mtimeNs });
      if (entry.type === 'symlink') links.push([entry.target, location]);
      else if (entry.type === 'directory') makeDirectory(location);
      else {
        makeHole(location, entry.size, null);
        table.add(location, entry);
      }
    }
    // Last, so that nothing is made through one.
    for (const [target, location] of links) symlinkSync(encodePath(target), encodePath(location));
  } catch (error) {
    table.close();
    throw error;
  }
  const hidden = new Set([ownDir, join(dir, 'lost+found')].filter((location) => !attributes.has(location)));
  return new LazyTree(job, downloads, {
    source: stored.summary.source.id,
    table,
    points: [dir],
    recordFd: null,
    cacheBytes,
    isReadOnly: true,
    appearance: { aliases: new Map(), hidden, attributes },
    likelyDatabases: [],
  });
}

function makeDirectory(location: string): void {
  try {
    mkdirSync(encodePath(location), { recursive: true, mode: 0o700 });
  } catch (error) {
    throw fileError(error, `make the directory ${location}`);
  }
}
