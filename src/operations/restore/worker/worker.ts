// A worker of a restore: fetch, decompress, check, write. A delta restore first finds what need not be fetched.

import pLimit from 'p-limit';
import { FrameCodec } from '../../../codec/frame-codec.js';
import { within } from '../../../common/async.js';
import { BufferPool } from '../../../io/buffer-pool.js';
import { Failover, type MirrorHealth } from '../../../mirrors/failover.js';
import { DamageError } from '../../../repository/format/damage.js';
import { packIdOf } from '../../../repository/format/layout.js';
import { markDamaged } from '../../../repository/records/marks.js';
import type { Layer } from '../../../repository/spans/file-list.js';
import { MergeBufferPool, type MergeBufferSizes } from '../../../repository/spans/merge-buffers.js';
import { type Piece, SpanReader } from '../../../repository/spans/span-reader.js';
import { DECODED_FRAMES } from '../../../workers/memory-plan.js';
import type { WorkerStorage } from '../../../workers/storage-channel.js';
import { fetchingWorker, serveWorker } from '../../../workers/worker.js';
import { compareSpan } from './delta-compare.js';
import { type OutputOptions, type RestoredSpan, type RestoreItem, SpanOutput } from './file-writer.js';

export interface RestoreWorkerSetup {
  readonly mergeBuffers: MergeBufferSizes;
  readonly health: MirrorHealth;
}

export interface RestoreTask extends OutputOptions {
  readonly source: string;
  readonly items: readonly RestoreItem[];
}

export interface RestoreSpanResult extends RestoredSpan {
  /** The one that it came from. */
  readonly repository: number;
}

/** A span on its way. It comes whole from one repository, since two may hold a page as it was at different times. */
interface Work {
  readonly item: RestoreItem;
  output: SpanOutput;
  repository: number;
}

/**
 * Counts files that wait for their sync too. It must exceed the tasks that a worker runs at once: each keeps one file
 * open while it waits for a buffer, and buffers come back only as other files get their turn.
 */
const OPEN_FILES_MAX = 16;
const openFiles = pLimit(OPEN_FILES_MAX);
/** Small files take one read each, so only comparing several at once keeps the disk busy. */
const COMPARISONS_AT_ONCE = 4;
const comparisons = pLimit(COMPARISONS_AT_ONCE);
/** A store that has begun to fail must not hold up the report of it. */
const MARK_TIMEOUT_MS = 2000;

serveWorker(({ mergeBuffers, health }: RestoreWorkerSetup, context) => {
  const buffers = new BufferPool(DECODED_FRAMES);
  const merges = new MergeBufferPool(mergeBuffers);
  const codec = new FrameCodec();
  const failover = new Failover(health, context);
  const { throttle } = context;
  const marked = new Set<string>();

  // A restore needs no write rights.
  async function mark(repository: number, source: string, { object }: DamageError): Promise<void> {
    const pack = packIdOf(object, source);
    if (!pack || marked.has(`${repository} ${pack}`)) return;
    marked.add(`${repository} ${pack}`);
    const storage = context.storages[repository] as WorkerStorage;
    const marking = markDamaged({ storage }, source, pack).catch(() => {});
    await within(MARK_TIMEOUT_MS, marking);
  }

  return fetchingWorker(context, async ({ source, items, ...options }: RestoreTask, fetcherOf) => {
    // A fault of the destination is no reason to try another repository.
    let ownFault: unknown;
    const asOwn = (error: unknown): never => {
      ownFault ??= error;
      throw error;
    };

    async function readFrom(repository: number, holders: readonly number[], works: readonly Work[]): Promise<void> {
      const spans = works
        .filter(({ output }) => !output.isWhole)
        .map((work) => ({ work, bytes: work.item.bytes, layers: work.item.copies[repository] as Layer[] }));
      type Span = (typeof spans)[number];
      const findPresent = async ({ work }: Span, hashes: Buffer): Promise<Uint8Array> => {
        const existing = await comparisons(compareSpan, work.item, hashes, { io: options.io, buffers, throttle }).catch(
          asOwn,
        );
        context.advance(work.output.keep(existing));
        return existing.present;
      };
      const write = async (piece: Piece<Span>): Promise<void> => {
        await piece.span.work.output.write(piece, throttle).catch(asOwn);
        context.advance(piece.data.length);
      };
      for (const { work } of spans) work.repository = repository;
      const fetcher = fetcherOf(failover.guard(repository, holders, context.storages[repository] as WorkerStorage));
      try {
        await new SpanReader(fetcher, buffers, codec, merges).read(
          spans,
          write,
          options.delta ? findPresent : undefined,
        );
      } catch (error) {
        if (ownFault) return;
        if (error instanceof DamageError) await mark(repository, source, error);
        for (const work of works.filter(({ output }) => !output.isWhole)) {
          context.advance(-work.output.bytesDone);
          work.output = await work.output.startOver();
        }
        throw error;
      }
    }

    // Spans are read together for as long as one repository can give them all, and halved where none can.
    async function fill(works: readonly Work[]): Promise<void> {
      const holders = [...health.urls.keys()].filter((one) => works.every(({ item }) => item.copies[one]));
      if (failover.isSingle || works.length === 1)
        return failover.first(holders, (one) => readFrom(one, holders, works));
      for (const repository of holders) {
        try {
          if (failover.isLive(repository)) return await readFrom(repository, holders, works);
        } catch (error) {
          failover.note(repository, error);
        }
      }
      const left = works.filter(({ output }) => !output.isWhole);
      const half = Math.ceil(left.length / 2);
      for (const part of [left.slice(0, half), left.slice(half)]) if (part.length > 0 && !ownFault) await fill(part);
    }

    const works = items.map((item) => ({ item, output: new SpanOutput(item, options, openFiles), repository: 0 }));
    await fill(works);
    if (ownFault) throw ownFault;
    return Promise.all(
      works.map(
        async ({ output, repository }): Promise<RestoreSpanResult> => ({ repository, ...(await output.finish()) }),
      ),
    );
  });
});
