// What no backup needs but cannot go yet. docs/internals/format.md has the record, and why it is safe to go by it.
import { randomBytes } from 'node:crypto';
import * as v from 'valibot';
import { FrameCodec } from '../../codec/frame-codec.js';
import { mustExist, onlyDamage } from '../../repository/format/damage.js';
import { Count, parseStored } from '../../repository/format/json.js';
import { packIdOf, UNUSED_PREFIX } from '../../repository/format/layout.js';
import { decodeObject, encodeObject } from '../../repository/format/whole-object.js';
import type { Repository } from '../../repository/repository.js';
import type { Sized } from './garbage.js';

const RECORD_BYTES_MAX = 128 * 2 ** 20;
/** What does not fit is found again by the next prune. */
const OBJECTS_MAX = 1_000_000;

const Batch = v.object({
  /** By the store's clock. */
  sinceMs: Count,
  untilMs: Count,
  /** Those that might still have been at work when the last manifest that needed these had gone. */
  jobs: v.array(v.string()),
  objects: v.array(v.string()),
});
type Batch = v.InferOutput<typeof Batch>;
const Waiting = v.object({ batches: v.array(Batch) });

/** How long what is now found unused has to stay. */
export interface Hold {
  readonly ms: number;
  /** It holds for what was found earlier too. */
  readonly isForAll: boolean;
}

/** How things stand, once the manifests have gone. */
export interface Moment {
  readonly nowMs: number;
  /** The ids of the other jobs that are at work or could wake. */
  readonly jobs: readonly string[];
  readonly hold: Hold;
}

/** The packs and WAL of a source that earlier prunes found unused. */
export class WaitingList {
  /** The objects that it was read from, and that are still there. */
  records: Sized[] = [];
  readonly #repository: Repository;
  readonly #source: string;
  #batches: Batch[] = [];

  constructor(repository: Repository, source: string) {
    this.#repository = repository;
    this.#source = source;
  }

  /** A pack that `isNamed` by a backup has been taken up again, and its wait is void. So is all of a damaged record. */
  async read(isNamed: (packId: string) => boolean): Promise<void> {
    const { storage, signal, key } = this.#repository;
    for await (const record of storage.list(`${UNUSED_PREFIX}${this.#source}/`, { signal })) this.records.push(record);
    // Two are left by a prune that was killed, which may have voided some of the earlier.
    const [only] = this.records.length === 1 ? this.records : [];
    if (!only) return;
    try {
      const object = await mustExist(only.name, storage.get(only.name, { signal, maxBytes: RECORD_BYTES_MAX }));
      const text = Buffer.concat([...decodeObject(only.name, key, object, new FrameCodec(), RECORD_BYTES_MAX)]);
      this.#keep(
        parseStored(only.name, Waiting, text.toString()).batches,
        (name) => !isNamed(packIdOf(name, this.#source) ?? ''),
      );
    } catch (error) {
      onlyDamage(error);
    }
  }

  get isEmpty(): boolean {
    return this.#batches.length === 0;
  }

  /** Takes in all that is `unused` now. Returns those whose time is up, and for each whether a job may still need it. */
  update(unused: readonly string[], { nowMs, jobs, hold }: Moment): Map<string, { readonly isAwaited: boolean }> {
    const fresh = new Set(unused);
    this.#keep(this.#batches, (name) => fresh.delete(name));
    this.#batches.push({ sinceMs: nowMs, untilMs: nowMs + Math.ceil(hold.ms), jobs: [...jobs], objects: [...fresh] });
    this.#keep(this.#batches, () => true);
    const ripe = new Map<string, { readonly isAwaited: boolean }>();
    for (const batch of this.#batches) {
      if (hold.isForAll) batch.untilMs = batch.sinceMs + Math.ceil(hold.ms);
      batch.jobs = batch.jobs.filter((id) => jobs.includes(id));
      const state = { isAwaited: batch.jobs.length > 0 };
      if (batch.untilMs <= Math.max(nowMs, batch.sinceMs)) for (const name of batch.objects) ripe.set(name, state);
    }
    return ripe;
  }

  /** Stores a record of all but those that are `going`, if any are left. Delete the earlier `records` first. */
  async write(going: ReadonlySet<string>): Promise<void> {
    let count = 0;
    this.#keep(this.#batches, (name) => !going.has(name) && count++ < OBJECTS_MAX);
    if (this.isEmpty) return;
    const { storage, signal, key } = this.#repository;
    const name = `${UNUSED_PREFIX}${this.#source}/${randomBytes(8).toString('hex')}`;
    const text = Buffer.from(JSON.stringify({ batches: this.#batches }));
    await storage.put(name, encodeObject(name, key, [text], new FrameCodec()), { signal, isShortLived: true });
  }

  #keep(batches: readonly Batch[], isKept: (name: string) => boolean): void {
    this.#batches = batches
      .map((batch) => ({ ...batch, objects: batch.objects.filter(isKept) }))
      .filter(({ objects }) => objects.length > 0);
  }
}
