// A worker of `serve` and `mount`: fetch the frames that hold missing pages, check them, and put them in their files.
import { setTimeout as sleep } from 'node:timers/promises';
import { FRAME_BYTES_MAX, FrameCodec } from '../codec/frame-codec.js';
import { BufferPool } from '../io/buffer-pool.js';
import { Failover, type MirrorHealth } from '../mirrors/failover.js';
import { DamageError, onlyDamage } from '../repository/format/damage.js';
import { PAGE_BYTES, pagesIn } from '../repository/format/layout.js';
import { FrameFetcher } from '../repository/packs/frame-fetcher.js';
import { decodePlanned, type PlannedFrame } from '../repository/spans/span-plan.js';
import { PAGE_FETCHES, SPAN_PLANS_BYTES } from '../workers/memory-plan.js';
import { toWire } from '../workers/protocol.js';
import type { WorkerStorage } from '../workers/storage-channel.js';
import { serveWorker } from '../workers/worker.js';
import { bySpan, PageMap, type PageRange, SPAN_PAGES, spanOf } from './page-map.js';
import { SpanPlans } from './span-plans.js';
import { SpanSink } from './span-sink.js';
import { readSpanRecord, type SpanRecord } from './span-table.js';
import type { FetchResult, FetchTask } from './task.js';

/** Most of them wait for the store. */
const TASKS_AT_ONCE = 32;
/** A fill waits this long before each frame while a reader waits too. So it slows down, and still ends. */
const GIVE_WAY_MS = 20;

interface Part {
  readonly range: PageRange;
  readonly span: number;
  readonly record: SpanRecord;
}

serveWorker((health: MirrorHealth, context) => {
  const { read, ahead, fill } = PAGE_FETCHES;
  const pools = { read: new BufferPool(read), ahead: new BufferPool(ahead), fill: new BufferPool(fill) };
  const codec = new FrameCodec();
  const plans = new SpanPlans(codec, SPAN_PLANS_BYTES);
  const failover = new Failover(health, context);
  /** A frame is in here only between one await and the next. */
  const decoded = Buffer.allocUnsafeSlow(FRAME_BYTES_MAX);

  // Two repositories may hold a page as it was at different times, and replay makes either right.
  async function fetchParts(task: FetchTask, map: PageMap, added: Map<number, number>, parts: Part[]): Promise<void> {
    const { files, purpose } = task;
    const holders = [...health.urls.keys()].filter((one) => parts.every(({ record }) => record.copies[one]));
    const isWanted = ({ span, range: [first, end] }: Part, { runs }: PlannedFrame): boolean =>
      runs.some(({ inSpan, bytes }) => {
        const from = span * SPAN_PAGES + inSpan / PAGE_BYTES;
        return map.lacks([Math.max(first, from), Math.min(end, from + pagesIn(bytes))]);
      });

    await failover.first(holders, async (repository) => {
      const storage = failover.guard(repository, holders, context.storages[repository] as WorkerStorage);
      const fetcher = new FrameFetcher(storage, files.source, pools[purpose]);
      const stored = parts.map(({ span, record: { bytes, copies } }) => ({
        key: `${repository} ${span}`,
        bytes,
        layers: copies[repository] ?? [],
      }));
      const planned = await plans.of(stored, fetcher, purpose !== 'fill');
      // What is sound is put in place all the same.
      let damage = planned.find((plan) => plan instanceof DamageError);
      const wanted = parts.flatMap((part, i) => {
        const frames = planned[i] instanceof DamageError ? [] : (planned[i] ?? []);
        return frames.filter((frame) => isWanted(part, frame)).map((frame) => ({ part, frame, extent: frame.extent }));
      });
      let open: { readonly part: Part; readonly sink: SpanSink | null } | undefined;
      try {
        for await (const [{ part, frame, extent }, fetched] of fetcher.attempt('data', wanted)) {
          if (purpose === 'fill' && Atomics.load(files.demands, 0) > 0) await sleep(GIVE_WAY_MS);
          if (open?.part !== part) {
            const before = open;
            open = undefined;
            await before?.sink?.close();
            open = { part, sink: await SpanSink.open(task, map, part.span, part.record) };
          }
          try {
            if (fetched instanceof DamageError) throw fetched;
            const plain = decodePlanned(fetcher.objectOf('data', extent), frame, fetched, decoded, codec);
            await open.sink?.write(plain, frame.runs, added);
          } catch (error) {
            damage ??= onlyDamage(error);
          }
        }
      } finally {
        await open?.sink?.close();
      }
      if (damage) throw damage;
    });
  }

  for (let i = 0; i < TASKS_AT_ONCE; i++) context.ready();
  return {
    async run(task: FetchTask): Promise<FetchResult> {
      const map = new PageMap(task.files.map);
      const added = new Map<number, number>();
      const parts = task.ranges
        .flatMap((range) => [...bySpan(range)])
        .filter((range) => map.lacks(range))
        .map((range) => ({
          range,
          span: spanOf(range[0]),
          record: readSpanRecord(task.files.table, spanOf(range[0])),
        }));
      // Spans go together only if the same repositories list them.
      const groups = new Map<string, Part[]>();
      for (const part of parts) {
        const holders = String(part.record.copies.map(Boolean));
        groups.set(holders, [...(groups.get(holders) ?? []), part]);
      }
      let error: FetchResult['error'];
      for (const group of groups.values()) {
        await fetchParts(task, map, added, group).catch((thrown: unknown) => {
          error ??= toWire(thrown);
        });
      }
      context.ready();
      return { added, error };
    },
  };
});
