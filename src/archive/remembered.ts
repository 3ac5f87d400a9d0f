// Listing a large archive with the help of the last listing on this host.
import { parseLsn } from '../postgres/wal/lsn.js';
import type { HostCache } from '../repository/host-cache.js';
import type { ClusterHistory } from './cluster-history.js';
import { FOLDER_BYTES, type FolderPlace, WalFolder } from './folder.js';

/** Two requests' worth, at the usual size of segments. */
const RELISTED_SEGMENTS = 1792;

interface Memory {
  /** Of the folders that were full, by name. */
  readonly totals: Map<string, readonly [bytes: number, newestMs: number]>;
  /** The last that was listed again. */
  readonly turn: string;
}

/**
 * Lists the rest of the archive, but for folders that were full and that no prune or forget can have touched. A few of
 * those are listed all the same, in turn, and if one has lost a file then so are all.
 */
export async function listRemembering({ timelines, backups }: ClusterHistory, cache: HostCache): Promise<void> {
  const { listing } = timelines;
  const segments = Number(FOLDER_BYTES) / (backups.at(-1)?.cluster.walSegmentSize ?? 1);
  const key = `${listing.prefix} ${segments}`;
  const { totals, turn }: Memory = cache.recall(key) ?? { totals: new Map(), turn: '' };
  const floors = new Map(
    timelines.numbers([]).map((timeline) => {
      const lineage = timelines.lineage(timeline);
      const anchor = backups.find(({ cluster }) => !timelines.trimmed.has(cluster) && lineage.includes(cluster));
      return [timeline, anchor && !timelines.forgotten.has(timeline) ? parseLsn(anchor.cluster.startLsn) : null];
    }),
  );
  const isKept = ({ timeline, startLsn }: FolderPlace): boolean => (floors.get(timeline) ?? startLsn + 1n) <= startLsn;
  const known = listing.places.filter((one) => totals.has(one.name) && !listing.isListed(one.name) && isKept(one));
  const names = known.map(({ name }) => name).sort();
  const from = Math.max(
    0,
    names.findIndex((name) => name > turn),
  );
  const inTurn = names.slice(from, from + Math.ceil(RELISTED_SEGMENTS / segments));
  // A bucket's lifecycle rule takes the oldest first.
  const checked = new Set([...known.slice(0, 1).map(({ name }) => name), ...inTurn]);
  const assumed = new Set(names.filter((name) => !checked.has(name)));
  await listing.list(({ name }) => !assumed.has(name));
  if ([...checked].some((name) => !listing.folder(name)?.isFull(segments))) await listing.list();
  for (const name of assumed) {
    const [bytes = 0, newestMs = 0] = totals.get(name) ?? [];
    if (!listing.isListed(name)) listing.adopt(new WalFolder(listing.prefix, name).fill(segments, bytes, newestMs));
  }
  const full = listing.folders().filter((folder) => folder.isFull(segments));
  const memory: Memory = {
    totals: new Map(full.map(({ name, bytes, newestMs }) => [name, [bytes, newestMs]])),
    turn: inTurn.at(-1) ?? '',
  };
  cache.keep(key, memory);
}
