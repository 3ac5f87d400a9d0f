import { BackupError } from '../errors.js';
import { inBatches } from '../pipeline/batches.js';
import type { LanePool } from '../pipeline/lane-pool.js';
import type { PushedSpan, PushItem, PushSetup } from '../pipeline/push-task.js';
import { FILE_BYTES_MAX } from '../repository/file-list.js';
import { SPAN_BYTES, spanBytes, spansIn } from '../repository/layout.js';
import type { SpanOrigin } from './incremental/span-origin.js';
import type { SourcePlan } from './read-plans.js';
import type { SourceEntry, SourceFile } from './source.js';

export type PushLanes = LanePool<PushSetup, PushItem[], PushedSpan[]>;

/** For each repository; null for one that has failed. */
type Origins = readonly (SpanOrigin | null)[];

export interface CopiedSpan extends PushedSpan {
  readonly origins: Origins;
}

/** An entry, with the outcome for each of its spans. */
export interface CopiedEntry {
  readonly entry: SourceEntry;
  readonly spans: readonly CopiedSpan[];
}

export interface Copier {
  readonly lanes: PushLanes;
  readonly plan: SourcePlan;
  /** By repository, then by span. It hears of every entry. */
  readonly originsOf: (entry: SourceEntry) => Promise<(readonly SpanOrigin[] | null)[]>;
  /** Hears of each span, in order, as soon as it is done. */
  readonly onSpan: (entry: SourceEntry, number: number, span: CopiedSpan) => unknown;
  readonly onSkipped: (bytes: number) => void;
}

interface Work {
  readonly entry: SourceEntry;
  /** For a lane; or already done; or neither, for an entry without contents. */
  readonly item?: PushItem;
  readonly inherited?: PushedSpan;
  readonly origins: Origins;
  readonly bytes: number;
  readonly endsEntry: boolean;
}

/** Has the lanes store the contents of `entries`, and gives each back, in order, when all its spans are done. */
export async function* copyEntries(entries: AsyncIterable<SourceEntry>, copier: Copier): AsyncGenerator<CopiedEntry> {
  const batches = inBatches(cutIntoSpans(entries, copier));
  let spans: CopiedSpan[] = [];
  for await (const [batch, results] of copier.lanes.map(batches, (works) => works.flatMap(({ item }) => item ?? []))) {
    for (const { entry, item, inherited, origins, endsEntry } of batch) {
      const pushed = item ? results.shift() : inherited;
      if (inherited) copier.onSkipped(inherited.bytes);
      if (pushed) {
        const span = { origins, ...pushed };
        await copier.onSpan(entry, spans.push(span) - 1, span);
      }
      if (!endsEntry) continue;
      yield { entry, spans };
      spans = [];
    }
  }
}

async function* cutIntoSpans(entries: AsyncIterable<SourceEntry>, { plan, originsOf }: Copier): AsyncGenerator<Work> {
  for await (const entry of entries) {
    if (entry.type === 'file' && entry.size > FILE_BYTES_MAX) {
      throw new BackupError('LIMIT_EXCEEDED', `${entry.location} is larger than 64 TiB`, {
        hint: 'move it out of the source',
      });
    }
    const byRepository = await originsOf(entry);
    if (entry.type === 'bytes') {
      yield { entry, item: { content: entry.content }, origins: [], bytes: entry.content.length, endsEntry: true };
    } else if (entry.type !== 'file' || entry.size === 0) {
      yield { entry, origins: [], bytes: 0, endsEntry: true };
    } else {
      for (let span = 0; span < spansIn(entry.size); span++) {
        const origins = byRepository.map((spans) => spans?.[span] ?? null);
        yield { entry, origins, ...workFor(entry, span, origins, plan), endsEntry: span === spansIn(entry.size) - 1 };
      }
    }
  }
}

function workFor(
  file: SourceFile,
  span: number,
  origins: Origins,
  plan: SourcePlan,
): Pick<Work, 'item' | 'inherited' | 'bytes'> {
  const { location, size, inode, mtimeNs, ctimeNs, checksums, required = false } = file;
  const bytes = spanBytes(size, span);
  if (origins.every((origin) => !origin || origin.cause === 'inherited')) {
    const copies = origins.map((origin) =>
      origin?.inheritance ? { layers: origin.inheritance.layers, bytesStored: 0 } : null,
    );
    return { bytes: 0, inherited: { bytes, bytesRead: 0, state: 'unchanged', suspects: [], mode: null, copies } };
  }
  const [offset, readSize] = [span * SPAN_BYTES, plan.readSizeFor(file)];
  const isIncidental = plan.isIncidental(file);
  return {
    bytes,
    item: {
      location,
      fileBytes: size,
      inode,
      mtimeNs,
      ctimeNs,
      checksums,
      required,
      isIncidental,
      readSize,
      offset,
      bytes,
      origins,
    },
  };
}
