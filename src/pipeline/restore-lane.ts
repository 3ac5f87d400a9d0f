// A lane of a restore: fetch, decompress, check, write. A delta restore first finds what need not be fetched.
import { setTimeout } from 'node:timers/promises';
import pLimit from 'p-limit';
import { FrameCodec } from '../codec/frame-codec.js';
import { BufferPool } from '../io/buffer-pool.js';
import { DamageError } from '../repository/damage.js';
import { markDamaged } from '../repository/damage-marks.js';
import type { Layer } from '../repository/file-list.js';
import { packIdOf } from '../repository/layout.js';
import { type MergeRoomSizes, MergeRooms } from '../repository/merge-rooms.js';
import { type Piece, SpanReader } from '../repository/span-reader.js';
import { DECODED_FRAMES } from './budget.js';
import { compareSpan } from './delta-compare.js';
import { Failover, type Standing } from './failover.js';
import { fetchingLane } from './fetching-lane.js';
import { serveLane } from './lane.js';
import { type OutputOptions, type RestoredSpan, type RestoreItem, SpanOutput } from './span-output.js';
import type { LaneStorage } from './storage-channel.js';

export interface RestoreSetup {
  readonly mergeRooms: MergeRoomSizes;
  readonly standing: Standing;
}

export interface RestoreTask extends OutputOptions {
  readonly source: string;
  readonly items: readonly RestoreItem[];
}

export interface SpanResult extends RestoredSpan {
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
 * Counts files that wait for their sync too. It must exceed the tasks that a lane runs at once: each keeps one file
 * open while it waits for a buffer, and buffers come back only as other files get their turn.
 */
const OPEN_FILES_MAX = 16;
const openFiles = pLimit(OPEN_FILES_MAX);
/** Small files take one read each, so only comparing several at once keeps the disk busy. */
const COMPARISONS_AT_ONCE = 4;
const comparisons = pLimit(COMPARISONS_AT_ONCE);
/** A store that has begun to fail must not hold up the report of it. */
const MARK_TIMEOUT_MS = 2000;

serveLane(({ mergeRooms, standing }: RestoreSetup, context) => {
  const buffers = new BufferPool(DECODED_FRAMES);
  const rooms = new MergeRooms(mergeRooms);
  const codec = new FrameCodec();
  const failover = new Failover(standing, context);
  const { gate } = context;
  const marked = new Set<string>();

  // A restore needs no write rights.
  async function mark(repository: number, source: string, { object }: DamageError): Promise<void> {
    const pack = packIdOf(object, source);
    if (!pack || marked.has(`${repository} ${pack}`)) return;
    marked.add(`${repository} ${pack}`);
    const storage = context.storages[repository] as LaneStorage;
    await Promise.race([markDamaged({ storage }, source, pack).catch(() => {}), setTimeout(MARK_TIMEOUT_MS)]);
  }

  return fetchingLane(context, async ({ source, items, ...options }: RestoreTask, fetcherOf) => {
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
        const existing = await comparisons(compareSpan, work.item, hashes, { io: options.io, buffers, gate }).catch(
          asOwn,
        );
        context.advance(work.output.keep(existing));
        return existing.present;
      };
      const write = async (piece: Piece<Span>): Promise<void> => {
        await piece.span.work.output.write(piece, gate).catch(asOwn);
        context.advance(piece.data.length);
      };
      for (const { work } of spans) work.repository = repository;
      const fetcher = fetcherOf(failover.guard(repository, holders, context.storages[repository] as LaneStorage));
      try {
        await new SpanReader(fetcher, buffers, codec, rooms).read(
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
      const holders = [...standing.urls.keys()].filter((one) => works.every(({ item }) => item.copies[one]));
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
      works.map(async ({ output, repository }): Promise<SpanResult> => ({ repository, ...(await output.finish()) })),
    );
  });
});
