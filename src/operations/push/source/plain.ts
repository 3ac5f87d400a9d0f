import { dirname, join, resolve } from 'node:path';
import { linkStatus, linkTarget, realPath } from '../../../common/live-files.js';
import { isWithin } from '../../../common/paths.js';
import { CONTROL_FILE_PATH } from '../../../postgres/control-file.js';
import { metadataOf, withAcls } from './entries.js';
import type { Source, SourceEntry, SourceOptions } from './source.js';
import { emptyDirectory, refuseRemains, runningInside } from './unsuitable.js';
import { inTurns, type TreeRules, totalBytes, walkTree } from './walk-tree.js';

/** A directory that is not a cluster: everything in it is copied as it is, links as links. */
export function plainSource({ dir, signal, warn }: SourceOptions): Source {
  // For each stopped cluster inside, by its location, when its pg_control was last written.
  const stopped = new Map<string, bigint | undefined>();
  const rules = plainRules(dir, stopped);
  const quietWalk = (): Iterable<SourceEntry> => unlessEmpty(dir, walkTree(dir, rules));
  return {
    dir,
    systemId: null,
    roots: [dir],
    failure: new AbortController().signal,
    scan: async () => ({ bytes: await totalBytes(quietWalk(), signal), linkTargets: [] }),
    preview: () => inTurns(quietWalk(), signal),
    begin: async () => null,
    entries: () => inTurns(withAcls(unlessEmpty(dir, walkTree(dir, rules, warn))), signal),
    closingEntries: () => inTurns([], signal),
    areBeingWritten: async (pageLsns) => pageLsns.map(() => false),
    async finish() {
      for (const [location, writtenNs] of stopped) {
        if (controlWrittenNs(location) !== writtenNs) throw runningInside(dir, location, 'ran during the backup');
      }
      return null;
    },
    close: async () => {},
  };
}

/** What lies in lost+found does not count: it is there on a new volume, or on the wrong one. */
function* unlessEmpty(dir: string, walk: Iterable<SourceEntry>): Generator<SourceEntry> {
  let isEmpty = true;
  for (const entry of walk) {
    isEmpty &&= entry.type === 'directory' || /(^|\/)lost\+found\//.test(entry.path);
    yield entry;
  }
  if (isEmpty) throw emptyDirectory(dir);
}

function controlWrittenNs(cluster: string): bigint | undefined {
  return linkStatus(join(cluster, CONTROL_FILE_PATH))?.mtimeNs;
}

function plainRules(dir: string, stopped: Map<string, bigint | undefined>): TreeRules {
  return {
    select({ location, parent }, names, warn) {
      if (!parent) refuseRemains(dir, names);
      if (names.includes('PG_VERSION') && names.includes('global')) {
        // Its server may run in another container, where no process id could show it.
        if (names.includes('postmaster.pid'))
          throw runningInside(dir, location, 'has the postmaster.pid of a running server');
        stopped.set(location, controlWrittenNs(location));
        warn(
          'clusters',
          `${location} is a PostgreSQL cluster, and is copied as plain files only while it is stopped; back up that directory itself`,
        );
      } else if (!parent && names.includes('postgresql.conf')) {
        warn(
          'clusters',
          `${location} holds PostgreSQL's configuration but not its data; to back up the database, name its data_directory`,
        );
      }
      return names;
    },
    link({ path, location, stats }, warn) {
      const target = linkTarget(location);
      if (target === null) return null;
      if (!isWithin(destinationOf(location, target), dir)) {
        warn(
          'links that lead outside',
          `${location} is stored as a link; its target ${target} lies outside and is not backed up`,
        );
      }
      return { type: 'symlink', ...metadataOf(path, stats), target };
    },
  };
}

function destinationOf(link: string, target: string): string {
  const spelled = resolve(dirname(link), target);
  try {
    return realPath(link) ?? spelled;
  } catch {
    // The link is stored whether or not we may look at what it points to.
    return spelled;
  }
}
