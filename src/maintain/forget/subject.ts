import { BackupError } from '../../errors.js';
import type { Sized } from '../prune/garbage.js';
import type { Stock } from '../prune/stock.js';

/** What is to be forgotten. */
export interface Subject {
  readonly source: string;
  readonly kind: 'backup' | 'timeline' | 'source';
  /** `ids` has every backup of the source, also those whose manifest is damaged or lost, and so not in `stock`. */
  partOf(stock: Stock, ids: readonly string[]): Promise<Part>;
}

/** What goes, besides the packs and marks that only these backups need. */
export interface Part {
  readonly ids: readonly string[];
  readonly wal: readonly Sized[];
  readonly records: readonly Sized[];
  /** The history files, or the numbers of timelines, that get the `trimmed` mark. */
  readonly trimmed?: readonly string[];
}

/** A name may cover a cluster before and after an upgrade, and an identifier several names. */
export function onlySource(sources: readonly string[], notes: ReadonlyMap<string, string> = new Map()): string {
  const [source] = sources;
  if (source !== undefined && sources.length === 1) return source;
  if (source === undefined)
    throw new BackupError('SOURCE_NOT_FOUND', 'the repository holds no such source', {
      hint: 'check --repo and --source',
    });
  const named = sources.map((one) => one + (notes.has(one) ? ` (${notes.get(one)})` : ''));
  throw new BackupError('SOURCE_AMBIGUOUS', `that could mean ${sources.length} sources: ${named.join(', ')}`, {
    hint: 'give one of them in full with --source; `direct-backup list` shows where each came from',
  });
}
