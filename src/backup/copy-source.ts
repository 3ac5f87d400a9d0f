import { type Duration, parseDuration } from '../duration.js';
import { onEach } from '../pipeline/branches.js';
import type { Job } from '../pipeline/job.js';
import { LanePool } from '../pipeline/lane-pool.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { parseLsn } from '../postgres/lsn.js';
import { findWitness } from '../postgres/witness.js';
import type { Contents } from '../repository/manifest.js';
import { Catalogue } from './catalogue.js';
import { type Copier, copyEntries, type PushLanes } from './copy-entries.js';
import { CLEAN_UP_TIMEOUT_MS, type Destination } from './destination.js';
import { Draft } from './draft.js';
import type { Setup } from './prepare-push.js';
import type { ClusterStart, SourceEntry } from './source.js';

/** A source that is stored and checked. It is not a backup until a draft is committed. */
export interface Copy {
  readonly startedAt: Date;
  readonly catalogue: Catalogue;
  readonly drafts: readonly Draft[];
  readonly postgres: ClusterInfo | null;
  readonly witness: Contents['witness'];
}

/** Reads the source once, and stores it in every destination that keeps working. */
export async function copySource(job: Job, setup: Setup): Promise<Copy> {
  const { options, source, plan, destinations } = setup;
  const { full = false, changes = 'auto' } = options;
  const lanes = startLanes(job, setup);
  job.defer(() => saveProgress(lanes, destinations));

  const startedAt = new Date();
  if (source.systemId !== null) job.enter('checkpoint');
  const start = await setup.pacer.disregarding(source.begin(plan.spareBytes / destinations.length));
  const packAgeMaxMs = millisecondsOf(options.maxPackAge);
  const slots = await onEach(job, destinations, async (destination, number) => {
    return new Draft(
      destination,
      number,
      await destination.findHeritage({ source, start, full, changes, packAgeMaxMs }),
    );
  });
  const drafts = slots.filter((draft) => draft !== null);
  const catalogue = new Catalogue(source, plan.mode);
  const copyList = async (list: 'tree' | 'closing', entries: AsyncIterable<SourceEntry>): Promise<void> => {
    const copier: Copier = {
      lanes,
      plan,
      originsOf: (entry) => onEach(job, destinations, async (_, number) => slots[number]?.originsOf(entry) ?? null),
      onSpan: (entry, number, span) => onEach(job, drafts, (draft) => draft.noteSpan(list, entry, number, span)),
      onSkipped: (bytes) => job.advance(bytes),
    };
    for await (const copied of copyEntries(entries, copier)) {
      const listed = await catalogue.describe(copied);
      if (listed) await onEach(job, drafts, (draft) => draft.add(listed));
    }
  };

  job.enter('copying');
  await copyList('tree', source.entries());
  await onEach(job, drafts, (draft) => draft.endList('tree'));
  await copyList('closing', source.closingEntries());
  job.enter('finishing');
  // The slot goes once the WAL is read and checked: the last packs and the commit can wait minutes for the store.
  const finishing = source.finish().finally(() => source.close());
  const [postgres] = await Promise.all([
    finishing,
    lanes.flush(),
    onEach(job, drafts, (draft) => draft.endList('closing')),
  ]);
  return { startedAt, catalogue, drafts, postgres, witness: await witnessOf(source.dir, start, postgres) };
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

function startLanes(job: Job, { options, identity, plan, destinations, hasParent, pacer }: Setup): PushLanes {
  const { io = 'auto', compressLevel } = options;
  const { readBuffers, packBuffers } = plan;
  const failed = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT * destinations.length));
  for (const [number, { job: branch }] of destinations.entries()) {
    // When the whole push stops, the lanes may still store what they hold, for the next one to resume from.
    const onFailure = (): unknown => branch.signal.reason === job.signal.reason || Atomics.store(failed, number, 1);
    if (branch.signal.aborted) onFailure();
    branch.signal.addEventListener('abort', onFailure);
  }
  return new LanePool(job, {
    program: 'push-lane',
    lanes: plan.readers,
    pacer,
    maxMemory: options.maxMemory,
    setup: { source: identity.id, io, compressLevel, readBuffers, packBuffers, hasParent, failed },
    repositories: destinations.map(({ opened }) => opened),
    onPack: (number, pack) => destinations[number]?.ledger.add(pack),
    onPackSettled: (number, pack) => destinations[number]?.onPackSettled(pack),
    onRepositoryFailure: (number, error) => destinations[number]?.job.fail(error),
  });
}

async function saveProgress(lanes: PushLanes, destinations: readonly Destination[]): Promise<void> {
  const unfinished = destinations.filter(({ isWorthSaving }) => isWorthSaving);
  if (unfinished.length === 0) return;
  // Not AbortSignal.timeout, whose timer lets the process end: if the last lane has died, nothing else is pending.
  const limit = new AbortController();
  const timer = setTimeout(() => limit.abort(), CLEAN_UP_TIMEOUT_MS);
  const { signal } = limit;
  await Promise.allSettled([lanes.salvage(signal), ...unfinished.map(({ notes }) => notes.save(signal))]);
  clearTimeout(timer);
}

function millisecondsOf(duration: Duration | undefined): number {
  return duration === undefined ? Number.POSITIVE_INFINITY : parseDuration(duration);
}
