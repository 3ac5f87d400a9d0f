import type { BigIntStats } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { BackupError, hasCode, toBackupError } from '../../../common/errors.js';
import { linkStatus, listNames } from '../../../common/live-files.js';
import { directoryEntry, fileEntry, statOf } from './entries.js';
import type { SourceEntry, SourceFile } from './source.js';

const TURN_MS = 4;
const WARNINGS_PER_KIND_MAX = 10;

/** Something met on the walk. */
export interface TreeNode {
  /** Relative to the root. */
  readonly path: string;
  /** Absolute, with every link above it resolved. */
  readonly location: string;
  readonly stats: BigIntStats;
  readonly parent: TreeNode | null;
}

/** Only the first few warnings of each kind are passed on, so that a flood of one cannot hide another. */
export type WarnOfKind = (kind: string, warning: string) => void;

/** What differs between a plain directory and a cluster. */
export interface TreeRules {
  /** Which of a directory's names to visit, in the order given. */
  select(directory: TreeNode, names: string[], warn: WarnOfKind): string[];
  /** For a symbolic link: the node to visit in its place, the entry to store for it, or null to leave it out. */
  link(link: TreeNode, warn: WarnOfKind): TreeNode | SourceEntry | null;
  file?(file: SourceFile): SourceFile;
}

/** Depth first, each directory before its contents, names in byte order. What vanishes meanwhile is left out. */
export function* walkTree(
  dir: string,
  rules: TreeRules,
  onWarning = (_warning: string): void => {},
): Generator<SourceEntry> {
  const warn = bounded(onWarning);
  const open: { directory: TreeNode; names: Iterator<string> }[] = [];

  function visit(node: TreeNode): SourceEntry | null {
    if (node.stats.isFile()) {
      const file = fileEntry(node.path, node.location, node.stats);
      return rules.file?.(file) ?? file;
    }
    if (node.stats.isDirectory()) {
      const names = namesIn(node);
      if (!names) return null;
      open.push({ directory: node, names: eachOf(rules.select(node, names, warn).join('/')) });
      return directoryEntry(node.path, node.location, node.stats);
    }
    if (node.stats.isSymbolicLink()) {
      const outcome = rules.link(node, warn);
      return outcome && 'stats' in outcome ? visit(outcome) : outcome;
    }
    warn('special files', `${node.location} is not backed up: it is a socket, a FIFO or a device`);
    return null;
  }

  const root = visit({ path: '', location: dir, stats: statOf(dir), parent: null });
  if (root?.type !== 'directory') {
    throw new BackupError('PATH_NOT_FOUND', `${dir} is no longer a directory`, {
      hint: 'check the path and its mount',
    });
  }
  yield root;
  for (let level = open.at(-1); level; level = open.at(-1)) {
    const name = level.names.next();
    if (name.done) {
      open.pop();
      continue;
    }
    const parent = level.directory;
    const location = parent.location === '/' ? `/${name.value}` : `${parent.location}/${name.value}`;
    const stats = linkStatus(location);
    const entry =
      stats && visit({ path: parent.path ? `${parent.path}/${name.value}` : name.value, location, stats, parent });
    if (entry) yield entry;
  }
}

/** Hands out a walk's entries, giving the event loop a turn every few milliseconds. */
export async function* inTurns(entries: Iterable<SourceEntry>, signal: AbortSignal): AsyncGenerator<SourceEntry> {
  let turnEndsAt = performance.now() + TURN_MS;
  for (const entry of entries) {
    if (signal.aborted) throw toBackupError(null, signal);
    yield entry;
    if (performance.now() < turnEndsAt) continue;
    await nextTurn();
    turnEndsAt = performance.now() + TURN_MS;
  }
}

export async function totalBytes(entries: Iterable<SourceEntry>, signal: AbortSignal): Promise<number> {
  let bytes = 0;
  for await (const entry of inTurns(entries, signal)) if (entry.type === 'file') bytes += entry.size;
  return bytes;
}

function namesIn(directory: TreeNode): string[] | null {
  try {
    return listNames(directory.location);
  } catch (error) {
    // mkfs leaves one at the top of every ext4 volume, which only root can read.
    const isLostAndFound = directory.parent && directory.location.endsWith('/lost+found') && directory.stats.uid === 0n;
    if (isLostAndFound && hasCode(error, 'PERMISSION_DENIED')) return null;
    throw error;
  }
}

/** Joined, a million names take a quarter of the memory, and V8 allows garbage in proportion to what is held. */
function* eachOf(joinedNames: string): Generator<string> {
  for (const [name] of joinedNames.matchAll(/[^/]+/g)) yield name;
}

function bounded(onWarning: (warning: string) => void): WarnOfKind {
  const counts = new Map<string, number>();
  return (kind, warning) => {
    const count = (counts.get(kind) ?? 0) + 1;
    counts.set(kind, count);
    if (count <= WARNINGS_PER_KIND_MAX) onWarning(warning);
    else if (count === WARNINGS_PER_KIND_MAX + 1)
      onWarning(`there are more ${kind}; only the first ${WARNINGS_PER_KIND_MAX} are named`);
  };
}
