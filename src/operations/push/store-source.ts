import { within } from '../../common/async.js';
import { parseDuration } from '../../common/duration.js';
import { BackupError } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import { onEach } from '../../mirrors/write-all.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { findWitness } from '../../postgres/summaries/witness.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { SPAN_BYTES, spanBytes, spansIn } from '../../repository/format/layout.js';
import type { Contents } from '../../repository/format/manifest.js';
import { FILE_BYTES_MAX } from '../../repository/spans/file-list.js';
import { WorkerPool } from '../../workers/pool.js';
import { inBatches } from '../../workers/task-queue.js';
import { CLEAN_UP_TIMEOUT_MS, type Destination } from './destination.js';
import { type ListName, ManifestBuilder } from './manifest-builder.js';
import type { SourcePlan } from './plan.js';
import type { PreparedPush } from './prepare.js';
import type { ClusterStart, SourceEntry, SourceFile } from './source/source.js';
import { type SpanResult, Totals } from './totals.js';
import type { PushedSpan, PushItem, PushSetup } from './worker/task.js';

/** About what a worker holds of a span's earlier copy. */
const BASE_BYTES = 256 * 1024;

/** A source that is stored and checked. It is not a backup until its manifest is committed. */
export interface StoredSource {
  readonly startedAt: Date;
  readonly totals: Totals;
  readonly manifests: readonly ManifestBuilder[];
  readonly postgres: ClusterInfo | null;
  readonly witness: Contents['witness'];
}

/** Reads the source once, and stores it in every destination that keeps working. */
export async function storeSource(job: Job, prepared: PreparedPush): Promise<StoredSource> {
  const { options, source, plan, destinations } = prepared;
  const { full = false, changes = 'auto', maxPackAge } = options;
  const workers = startWorkers(job, prepared);
  job.defer(() => saveProgress(workers, destinations));

  // Start the backup on the server, and find what each destination has of earlier ones.
  const startedAt = new Date();
  if (source.systemId !== null) job.enter('checkpoint');
  const start = await source.begin(plan.spareBytes / destinations.length);
  const packAgeMaxMs = maxPackAge === undefined ? Number.POSITIVE_INFINITY : parseDuration(maxPackAge);
  const slots = await onEach(job, destinations, async (destination, number) => {
    const reuse = await destination.findReusable({ source, start, full, changes, packAgeMaxMs });
    return new ManifestBuilder(destination, number, reuse);
  });
  const manifests = slots.filter((manifest) => manifest !== null);
  const totals = new Totals(source, plan.mode);
  const pipeline: Pipeline = { job, workers, plan, destinations, slots, totals };

  job.enter('copying');
  await storeList(pipeline, 'tree', source.entries());
  await onEach(job, manifests, (manifest) => manifest.endList('tree'));
  // Asking for these stops the backup on the server. They are its label, and the WAL that no archive has.
  await storeList(pipeline, 'closing', source.closingEntries());
  job.enter('finishing');
  // The slot goes once the WAL is read and checked: the last packs and the commit can wait minutes for the store.
  const finishing = source.finish().finally(() => source.close());
  const [postgres] = await Promise.all([
    finishing,
    workers.flush(),
    onEach(job, manifests, (manifest) => manifest.endList('closing')),
  ]);
  return { startedAt, totals, manifests, postgres, witness: await witnessOf(source.dir, start, postgres) };
}

type PushWorkers = WorkerPool<PushSetup, PushItem[], PushedSpan[]>;

interface Pipeline extends Pick<PreparedPush, 'plan' | 'destinations'> {
  readonly job: Job;
  readonly workers: PushWorkers;
  /** Each destination's manifest, or null if it failed before it had one. */
  readonly slots: readonly (ManifestBuilder | null)[];
  readonly totals: Totals;
}

/** The workers (worker/worker.ts) read and store each entry's spans, and every manifest notes, in order, where they went. */
async function storeList(pipeline: Pipeline, list: ListName, entries: AsyncIterable<SourceEntry>): Promise<void> {
  const { job, workers, slots, totals } = pipeline;
  const manifests = slots.filter((manifest) => manifest !== null);
  const batches = inBatches(cutIntoSpans(entries, pipeline));
  let spans: SpanResult[] = [];
  for await (const [batch, results] of workers.map(batches, (works) => works.flatMap(({ item }) => item ?? []))) {
    for (const { entry, item, inherited, origins, endsEntry } of batch) {
      const pushed = item ? results.shift() : inherited;
      if (inherited) job.advance(inherited.bytes);
      if (pushed) {
        const span = { origins, ...pushed };
        const number = spans.push(span) - 1;
        await onEach(job, manifests, (manifest) => manifest.noteSpan(list, entry, number, span));
      }
      if (!endsEntry) continue;
      const listed = await totals.describe(entry, spans);
      if (listed) await onEach(job, manifests, (manifest) => manifest.add(listed));
      spans = [];
    }
  }
}

interface Work {
  readonly entry: SourceEntry;
  /** For a worker; or already done; or neither, for an entry without contents. */
  readonly item?: PushItem;
  readonly inherited?: PushedSpan;
  readonly origins: SpanResult['origins'];
  readonly bytes: number;
  readonly endsEntry: boolean;
}

async function* cutIntoSpans(
  entries: AsyncIterable<SourceEntry>,
  { job, plan, destinations, slots }: Pipeline,
): AsyncGenerator<Work> {
  for await (const entry of entries) {
    if (entry.type === 'file' && entry.size > FILE_BYTES_MAX) {
      throw new BackupError('LIMIT_EXCEEDED', `${entry.location} is larger than 64 TiB`, {
        hint: 'move it out of the source',
      });
    }
    // Each hears of every entry, to keep its place in its parent's file list.
    const byRepository = await onEach(job, destinations, async (_, number) => slots[number]?.originsOf(entry) ?? null);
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
  origins: Work['origins'],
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
    bytes: Math.min(bytes, Math.max(...origins.map(weightOf))),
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

/** Spans with few changes go to a worker together, which then fetches their indexes with few requests. */
function weightOf(origin: Work['origins'][number]): number {
  if (!origin) return 0;
  if (origin.cause !== 'change' || !origin.inheritance?.layersUnseen) return SPAN_BYTES;
  return (origin.changed ?? []).reduce((sum, [, bytes]) => sum + bytes, BASE_BYTES);
}

async function witnessOf(
  dir: string,
  start: ClusterStart | null,
  end: ClusterInfo | null,
): Promise<Contents['witness']> {
  if (!start?.markAt || !end) return undefined;
  const witness = findWitness(dir, start.lsn);
  return witness && { ...witness, mark: await start.markAt({ timeline: end.timeline, lsn: parseLsn(end.stopLsn) }) };
}

function startWorkers(
  job: Job,
  { options, identity, plan, destinations, hasParent, pacer }: PreparedPush,
): PushWorkers {
  const { io = 'auto', compressLevel } = options;
  const { readBuffers, packBuffers } = plan;
  const failed = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT * destinations.length));
  for (const [number, { job: subJob }] of destinations.entries()) {
    // When the whole push stops, the workers may still store what they hold, for the next one to resume from.
    const onFailure = (): unknown => subJob.signal.reason === job.signal.reason || Atomics.store(failed, number, 1);
    if (subJob.signal.aborted) onFailure();
    subJob.signal.addEventListener('abort', onFailure);
  }
  return new WorkerPool(job, {
    program: 'push-worker',
    workers: plan.readers,
    pacer,
    setup: { source: identity.id, io, compressLevel, readBuffers, packBuffers, hasParent, failed },
    repositories: destinations.map(({ opened }) => opened),
    onPack: (number, pack) => destinations[number]?.ledger.add(pack),
    onPackSettled: (number, pack) => destinations[number]?.onPackSettled(pack),
    onRepositoryFailure: (number, error) => destinations[number]?.job.fail(error),
  });
}

async function saveProgress(workers: PushWorkers, destinations: readonly Destination[]): Promise<void> {
  const unfinished = destinations.filter(({ isWorthSaving }) => isWorthSaving);
  if (unfinished.length === 0) return;
  await within(CLEAN_UP_TIMEOUT_MS, (signal) =>
    Promise.allSettled([workers.salvage(signal), ...unfinished.map(({ notes }) => notes.save(signal))]),
  );
}
