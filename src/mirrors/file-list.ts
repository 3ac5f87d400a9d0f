// One backup's file lists in several repositories, read side by side. They have the same entries, but their own layers.
import type { BackupError } from '../common/errors.js';
import { DamageError } from '../repository/format/damage.js';
import type { Extent } from '../repository/format/json.js';
import type { FrameFetcher } from '../repository/packs/frame-fetcher.js';
import { type Entry, type Layer, readFileList, type Span } from '../repository/spans/file-list.js';
import type { Failover } from './failover.js';

/** An entry, with its spans as each repository has them, by number. One that cannot tell has none. */
export type MirroredEntry = Entry & { readonly copies: readonly (readonly Span[] | undefined)[] };

export interface StoredList {
  readonly repository: number;
  /** The manifest's. */
  readonly object: string;
  readonly fetcher: FrameFetcher;
  readonly chunks: readonly Extent[];
}

/** The layers that one span has in each repository. An empty file has one span, with no layers. */
export function copiesOfSpan({ copies }: MirroredEntry, span: number): (readonly Layer[] | undefined)[] {
  return Array.from(copies, (spans) => spans && (spans[span]?.layers ?? []));
}

/** Goes on for as long as any list does. One with a damaged chunk joins in again after it. */
export async function* readMirroredList(
  lists: readonly StoredList[],
  failover: Failover,
): AsyncGenerator<MirroredEntry> {
  const cursors = lists.map((list) => new Cursor(list, failover));
  try {
    for (;;) {
      for (const cursor of cursors) if (cursor.isInStep) await cursor.advance();
      const leader = cursors.find(({ isInStep }) => isInStep);
      if (!leader) throw failover.explain(new Map(cursors.map(({ list, fault }) => [list.repository, fault])));
      const entry = leader.head;
      if (!entry) return;
      const copies: Span[][] = [];
      for (const cursor of cursors) if (cursor.alignWith(entry)) copies[cursor.list.repository] = cursor.spans;
      yield Object.assign(entry, { copies });
    }
  } finally {
    for (const cursor of cursors) await cursor.close();
  }
}

class Cursor {
  readonly list: StoredList;
  /** In step, the current entry. Otherwise the first after those that were lost. Null at the end. */
  head: Entry | null = null;
  #fault: BackupError | null = null;
  readonly #failover: Failover;
  #entries: AsyncGenerator<Entry>;
  #firstChunk = 0;
  #chunksRead = 0;

  constructor(list: StoredList, failover: Failover) {
    this.list = list;
    this.#failover = failover;
    this.#entries = this.#open();
  }

  get isInStep(): boolean {
    return this.#fault === null;
  }

  /** Why it is out of step. */
  get fault(): BackupError {
    return this.#fault as BackupError;
  }

  get spans(): Span[] {
    return this.head?.spans ?? [];
  }

  async advance(): Promise<void> {
    for (;;) {
      try {
        this.head = (await this.#entries.next()).value ?? null;
        return;
      } catch (error) {
        const fault = this.#failover.note(this.list.repository, error);
        this.#fault ??= fault;
        this.head = null;
        if (!(fault instanceof DamageError)) return;
        // A chunk that starts among the spans of a file fails too, and is passed over in its turn.
        this.#firstChunk += Math.max(1, this.#chunksRead);
        this.#entries = this.#open();
      }
    }
  }

  /** Whether this list has `entry` next, with the same size. */
  alignWith(entry: Entry): boolean {
    const { head } = this;
    if (head?.path === entry.path && sizeOf(head) === sizeOf(entry)) this.#fault = null;
    else if (this.isInStep) {
      const why = `its file list disagrees with another repository's about ${JSON.stringify(entry.path)}`;
      this.#fault = this.#failover.note(this.list.repository, new DamageError(this.list.object, why));
      this.head = null;
    }
    return this.isInStep;
  }

  async close(): Promise<void> {
    await this.#entries.return(undefined);
  }

  #open(): AsyncGenerator<Entry> {
    this.#chunksRead = 0;
    return readFileList(this.list.fetcher, this.list.chunks.slice(this.#firstChunk), () => void this.#chunksRead++);
  }
}

function sizeOf(entry: Entry): number | string {
  return entry.type === 'file' ? entry.size : entry.type;
}
