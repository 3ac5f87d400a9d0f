import { dirname, resolve } from 'node:path';
import { linkTarget, realPath } from '../../io/live-files.js';
import { isWithin } from '../../io/path-bytes.js';
import type { Source, SourceEntry } from '../source.js';
import { metadataOf } from './entries.js';
import type { SourceOptions } from './source-options.js';
import { inTurns, type TreeRules, totalBytes, walkTree } from './walk-tree.js';

/** A directory that is not a cluster: everything in it is copied as it is, links as links. */
export function plainSource({ dir, signal, warn }: SourceOptions): Source {
  const rules = plainRules(dir);
  const quietWalk = (): Iterable<SourceEntry> => walkTree(dir, rules, () => {});
  return {
    dir,
    systemId: null,
    roots: [dir],
    failure: new AbortController().signal,
    survey: async () => ({ bytes: await totalBytes(quietWalk(), signal), linkTargets: [] }),
    preview: () => inTurns(quietWalk(), signal),
    begin: async () => null,
    entries: () => inTurns(walkTree(dir, rules, warn), signal),
    closingEntries: () => inTurns([], signal),
    areBeingWritten: async (pageLsns) => pageLsns.map(() => false),
    finish: async () => null,
    close: async () => {},
  };
}

function plainRules(dir: string): TreeRules {
  return {
    select({ location, parent }, names, warn) {
      if (names.includes('PG_VERSION') && names.includes('global')) {
        warn(
          'clusters',
          `${location} is a PostgreSQL cluster, and a plain copy of a running one cannot be restored; back up that directory itself`,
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
