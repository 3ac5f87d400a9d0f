import type { Job } from '../../job/job.js';
import { ClusterFinisher } from './cluster/finisher.js';
import { NoteTaker } from './cluster/original.js';
import type { SettingsOptions } from './cluster/overrides.js';
import type { PlannedRestore } from './prepare.js';
import type { AttributePolicy } from './target/attributes.js';
import type { TreeBuilder } from './target/tree-builder.js';

/** A destination that is locked and ready for its files. */
export interface OpenDestination {
  readonly tree: TreeBuilder;
  readonly attributesOf: AttributePolicy;
  /** Null for a plain directory. */
  readonly finisher: ClusterFinisher | null;
}

/** Call it once the destination's own directories are there, and are this job's. */
export function beginOutput(
  job: Job,
  { io, keepArchiving, summary, destination, root, recovery }: PlannedRestore,
  tree: TreeBuilder,
  attributesOf: AttributePolicy,
  more: Pick<SettingsOptions, 'beforeRead'> = {},
): OpenDestination {
  const { dir, walDir } = destination;
  tree.add(root, attributesOf(root));
  if (walDir) tree.linkWal(walDir, attributesOf(root));

  const cluster = summary.postgres;
  if (!cluster || !recovery) return { tree, attributesOf, finisher: null };
  // The file list may not have these, and replay needs them to be the server's own.
  for (const tablespace of destination.tablespaces) {
    if (cluster.tablespaces.some(({ oid }) => oid === tablespace.oid)) continue;
    tree.setLater(tablespace.location, attributesOf(root));
    if (destination.redirected.includes(tablespace.oid)) tree.linkTablespace(tablespace, attributesOf(root));
  }
  const attributes = attributesOf({ ...root, type: 'file', mode: 0o640, mtimeNs: `${Date.now()}000000` });
  const finisher = new ClusterFinisher({
    ...more,
    dir,
    sourceDir: summary.dir,
    cluster,
    keepArchiving,
    io,
    attributes,
    recovery,
    noteTaker: new NoteTaker(summary, root.gid),
  });
  job.defer(() => finisher.close());
  return { tree, attributesOf, finisher };
}
