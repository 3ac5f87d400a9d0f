import pLimit from 'p-limit';
import { hasCode } from '../../common/errors.js';
import type { DamageError } from '../../repository/format/damage.js';
import { PACK_KINDS, packIdOf, packName, spanBytes } from '../../repository/format/layout.js';
import type { Manifest } from '../../repository/format/manifest.js';
import { listDamaged, markDamaged, markName } from '../../repository/records/marks.js';
import type { Repository } from '../../repository/repository.js';
import { extentsOf } from '../../repository/spans/file-list.js';
import type { StoredSpan } from '../../repository/spans/span-plan.js';
import { faultOfPack, listPacks } from '../../repository/stored-packs.js';
import { inBatches } from '../../workers/task-queue.js';
import { type CopyContext, Fault, readOf } from './context.js';
import type { CopyEnd, CopyTask, CopyTaskResult } from './worker.js';

interface NeededPack {
  readonly id: string;
  readonly object: string;
  readonly bytes: number;
}

interface PackInventory {
  /** By object name. */
  readonly sizes: Awaited<ReturnType<typeof listPacks>>;
  /** The ids of packs that are marked as damaged. */
  readonly doubted: Set<string>;
}

/** Brings one source's packs to the destination, backup by backup. What they share is sent once. */
export class PackCopier {
  readonly #context: CopyContext;
  readonly #source: string;
  readonly #from: PackInventory;
  readonly #to: PackInventory;
  /** Packs at the source with a frame that fails. */
  readonly #broken = new Set<string>();
  /** Sound frames can hold the wrong pages, so a pack that had a mark is checked even after it was replaced. */
  readonly #replaced = new Set<string>();

  /** Call it when the backups of both ends have been listed, and no prune can delete packs at the destination. */
  static async open(context: CopyContext, source: string): Promise<PackCopier> {
    const inventoryOf = async (repository: Repository): Promise<PackInventory> => ({
      sizes: await listPacks(repository, source),
      // After the packs: one with holes is marked before it is stored.
      doubted: await listDamaged(repository, source),
    });
    return new PackCopier(
      context,
      source,
      ...(await Promise.all([inventoryOf(context.from), inventoryOf(context.to)])),
    );
  }

  private constructor(context: CopyContext, source: string, from: PackInventory, to: PackInventory) {
    this.#context = context;
    this.#source = source;
    this.#from = from;
    this.#to = to;
  }

  /** Those of a backup's packs that the destination does not have at their size, or cannot read now. */
  lacking(manifest: Manifest): NeededPack[] {
    return packsOf(manifest).filter((pack) => !holds(this.#to, pack));
  }

  /** Resolves when the destination has all that this backup uses, sound. Otherwise it throws a Fault. */
  async supply(manifest: Manifest, listedAt: CopyEnd): Promise<void> {
    const { to, tasksAtOnce } = this.#context;
    const needed = packsOf(manifest);
    const lost = this.lacking(manifest).find((pack) => !holds(this.#from, pack));
    if (lost) throw this.#misfit(listedAt, lost);

    const wanted = needed.filter((pack) => !holds(this.#to, pack) || this.#to.doubted.has(pack.id));
    const offered = wanted.filter((pack) => holds(this.#from, pack) && !this.#broken.has(pack.id));
    await pLimit(tasksAtOnce).map(offered, (pack) => this.#sendIfSound(pack));

    // The damage may lie where only other backups look.
    const holed = needed.filter(({ object }) => !this.#to.sizes.has(object));
    await this.#checkUse('from', manifest, holed);
    for (const pack of holed) {
      await markDamaged(to, this.#source, pack.id);
      this.#to.doubted.add(pack.id);
      const { damage } = await this.#send(pack, 'with holes');
      if (damage) throw new Fault(this.#context.from, damage);
      this.#context.job.warn(
        `${pack.object} is damaged, but not where backup ${manifest.summary.id} uses it; ` +
          'its sound frames were copied, and it is marked as damaged at the destination',
      );
    }

    const [misfit] = this.lacking(manifest);
    if (misfit) throw this.#misfit('to', misfit);
    const isSuspect = ({ id }: NeededPack): boolean =>
      this.#to.doubted.has(id) || this.#replaced.has(id) || (listedAt === 'from' && this.#from.doubted.has(id));
    await this.#checkUse('to', manifest, needed.filter(isSuspect));
  }

  async #sendIfSound(pack: NeededPack): Promise<void> {
    const { job, from, workers } = this.#context;
    const { id, object, bytes } = pack;
    const isReplacing = this.#to.sizes.has(object);
    const was = this.#to.sizes.offline.has(object) ? 'in an archive storage class' : 'damaged';
    // A bad pack may still serve some backup, so it goes only when its replacement is known to be sound.
    let { damage } = isReplacing ? await workers.run({ kind: 'pack', object, bytes, store: 'never' }) : {};
    if (!damage) {
      if (isReplacing && !(await this.#deleteIfAllowed(object))) return;
      this.#to.sizes.delete(object);
      this.#to.sizes.offline.delete(object);
      const sent = await this.#send(pack, 'if sound');
      damage = sent.damage;
      if (sent.isTaken) return;
    }
    if (damage) {
      this.#broken.add(id);
      // So that the next push there stores those pages again. A copy needs no write rights at its source.
      if (!damage.isMissing) await markDamaged(from, this.#source, id).catch(() => {});
      return;
    }
    if (isReplacing) {
      this.#replaced.add(id);
      job.warn(`${object} was ${was} at the destination, and has been replaced`);
    }
    if (this.#to.doubted.has(id) && (await this.#deleteIfAllowed(markName('damaged', this.#source, id))))
      this.#to.doubted.delete(id);
  }

  async #send({ id, object, bytes }: NeededPack, store: 'if sound' | 'with holes'): Promise<CopyTaskResult> {
    const { job, workers, sent } = this.#context;
    const result = await workers.run({ kind: 'pack', object, bytes, store });
    if (result.damage) return result;
    job.advance(bytes);
    this.#to.sizes.set(object, bytes);
    if (result.isTaken) this.#to.doubted.add(id);
    else {
      sent.packs++;
      sent.bytes += bytes;
    }
    return result;
  }

  /** Makes a restore's checks on the file list, and on every span that touches one of `packs`. */
  async #checkUse(end: CopyEnd, manifest: Manifest, packs: readonly NeededPack[]): Promise<void> {
    if (packs.length === 0) return;
    const repository = this.#context[end];
    const batches = inBatches(spansIn(repository, manifest, new Set(packs.map(({ id }) => id))));
    const taskFor = (spans: StoredSpan[]): CopyTask => ({ kind: 'spans', end, source: this.#source, spans });
    const check = async (): Promise<void> => {
      for await (const [, { damage }] of this.#context.workers.map(batches, taskFor)) {
        if (!damage) continue;
        const id = packIdOf(damage.object, this.#source);
        if (id && end === 'to') await markDamaged(repository, this.#source, id);
        throw new Fault(repository, damage);
      }
    };
    await readOf(repository, check());
  }

  async #deleteIfAllowed(object: string): Promise<boolean> {
    const { storage, signal } = this.#context.to;
    try {
      await storage.delete([object], { signal });
      return true;
    } catch (error) {
      if (hasCode(error, 'STORAGE_DENIED', 'STORAGE_FAILED', 'PERMISSION_DENIED')) return false;
      throw error;
    }
  }

  #misfit(end: CopyEnd, { object, bytes }: NeededPack): Fault {
    const { sizes } = end === 'from' ? this.#from : this.#to;
    return new Fault(this.#context[end], faultOfPack(object, bytes, sizes) as DamageError);
  }
}

function packsOf({ summary, contents }: Manifest): NeededPack[] {
  return PACK_KINDS.flatMap((kind) =>
    Object.entries(contents.packs[kind]).map(([id, bytes]) => ({
      id,
      object: packName(kind, summary.source.id, id),
      bytes,
    })),
  );
}

function holds({ sizes }: PackInventory, { object, bytes }: NeededPack): boolean {
  return sizes.get(object) === bytes && !sizes.offline.has(object);
}

async function* spansIn(repository: Repository, manifest: Manifest, ids: Set<string>): AsyncGenerator<StoredSpan> {
  for await (const entry of repository.entriesOf(manifest)) {
    if (entry.type !== 'file') continue;
    for (const [number, { layers }] of entry.spans.entries())
      if (layers.flatMap(extentsOf).some(([id]) => ids.has(id))) yield { bytes: spanBytes(entry.size, number), layers };
  }
}
