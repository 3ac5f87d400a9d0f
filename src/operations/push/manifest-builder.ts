import { once } from 'node:events';
import { BackupError } from '../../common/errors.js';
import { BufferPool } from '../../io/buffer-pool.js';
import type { Job } from '../../job/job.js';
import type { Extent } from '../../repository/format/json.js';
import { packIdOf } from '../../repository/format/layout.js';
import type { Contents, Summary } from '../../repository/format/manifest.js';
import { isClusterSource } from '../../repository/format/source-identity.js';
import { PackWriter } from '../../repository/packs/pack-writer.js';
import { markDamaged } from '../../repository/records/marks.js';
import { FileListWriter, type Span } from '../../repository/spans/file-list.js';
import { HELD_BYTES_MAX, heldBytesOf } from '../../repository/spans/file-list-check.js';
import { META_PACKS } from '../../workers/memory-plan.js';
import type { Destination } from './destination.js';
import type { OriginFinder, Reuse } from './incremental/reuse.js';
import type { StoredBackup, Upkeep } from './result.js';
import type { SourceEntry } from './source/source.js';
import type { ListedEntry, SpanResult } from './totals.js';

const SILENT_CHANGES_NAMED_MAX = 10;

export type ListName = 'tree' | 'closing';

/** What is the same in every repository. */
export type SharedSummary = Omit<Summary, 'kind' | 'changes' | 'bytesStored'>;

/** Spans that were not read lie in a pack that turned out damaged. It is marked now, so another push heals them. */
export class InheritedDamage extends BackupError {
  constructor(object: string) {
    super('OBJECT_DAMAGED', `this backup would need the stored object ${object}, which turned out to be damaged`, {
      hint: 'run it again: the next push does without that object',
    });
  }
}

/** A backup as it takes shape in one repository. */
export class ManifestBuilder {
  readonly job: Job;
  readonly destination: Destination;
  /** For the list that is being written. */
  originsOf: OriginFinder;
  #heldBytes = 0;
  #bytesReread = 0;
  #silentChanges = 0;
  readonly #number: number;
  readonly #reuse: Reuse;
  readonly #listPacks: PackWriter;
  readonly #list: FileListWriter;
  readonly #chunks: Record<ListName, Extent[]> = { tree: [], closing: [] };
  /** The packs of indexes that were found damaged on the way: their names, by id. */
  readonly #damaged = new Map<string, string>();
  readonly #upkeep: Record<'compaction' | 'healing', Upkeep> = {
    compaction: { spans: 0, bytesRead: 0, bytesStored: 0 },
    healing: { spans: 0, bytesRead: 0, bytesStored: 0 },
  };

  /** `number` is the repository's place among the workers' storages. */
  constructor(destination: Destination, number: number, reuse: Reuse) {
    const { job, ledger, source } = destination;
    const { storage, key } = destination.opened.repository;
    this.job = job;
    this.destination = destination;
    this.originsOf = reuse.ofTree();
    this.#number = number;
    this.#reuse = reuse;
    this.#listPacks = new PackWriter({
      kind: 'meta',
      source,
      key,
      buffers: new BufferPool(META_PACKS),
      store: (name, data, pack) => {
        ledger.add(pack);
        return storage.put(name, data, { signal: job.signal }).finally(() => destination.onPackSettled(pack));
      },
    });
    this.#list = new FileListWriter(this.#listPacks, reuse.findChunk);
  }

  async noteSpan(list: ListName, { path }: SourceEntry, span: number, result: SpanResult): Promise<void> {
    const copy = result.copies[this.#number];
    if (!copy) return;
    const { layers, bytesStored, damagedIndex } = copy;
    const { cause, bytesReread = 0 } = result.origins[this.#number] ?? {};
    this.#bytesReread += Math.min(bytesReread, result.bytesRead);
    if (cause === 'rereading' && bytesStored > 0 && result.state === 'unchanged' && !damagedIndex)
      this.#reportSilentChange(path);
    if (cause === 'compaction' || cause === 'healing') {
      this.#upkeep[cause].spans++;
      this.#upkeep[cause].bytesRead += result.bytesRead;
      this.#upkeep[cause].bytesStored += bytesStored;
    }
    if (damagedIndex) await this.#reportDamage(damagedIndex);
    if (list === 'tree' && layers.length > 0 && (bytesStored > 0 || cause === 'resuming')) {
      const isFull = !this.#reuse.parent;
      await this.destination.notes.add({ path, span, bytes: result.bytes, layers: [...layers], isFull });
    }
  }

  async add({ line, spans }: ListedEntry): Promise<void> {
    const own: Span[] = [];
    for (const { copies, damaged } of spans) {
      const layers = copies[this.#number]?.layers;
      // One worker found that this repository has failed, and another's result has overtaken the news.
      if (!layers) return void (await once(this.job.signal, 'abort'));
      for (const layer of layers) this.destination.ledger.useLayer(layer);
      own.push({ layers: [...layers], damaged });
    }
    this.#heldBytes += heldBytesOf(line, own, isClusterSource(this.destination.source));
    if (this.#heldBytes > HELD_BYTES_MAX) {
      const message = `cannot back up ${line.path}: a restore could not keep track of so many entries`;
      const hint = 'back up its subdirectories one by one, or move what is not the database out of the data directory';
      throw new BackupError('LIMIT_EXCEEDED', message, { hint });
    }
    await this.#list.add(line, own);
  }

  async endList(list: ListName): Promise<void> {
    this.#chunks[list] = await this.#list.finish();
    this.destination.ledger.use('meta', this.#chunks[list]);
    if (list === 'tree') this.originsOf = await this.#reuse.ofClosing();
    else await this.#listPacks.flush();
  }

  /** Call it once the workers have stored their packs. */
  async commit(shared: SharedSummary, witness: Contents['witness']): Promise<StoredBackup> {
    const { ledger } = this.destination;
    const { parent, changes, health, reread } = this.#reuse;
    const own = { kind: parent ? 'incremental' : 'full', bytesStored: ledger.bytes } as const;
    const contents: Contents = {
      ...this.#chunks,
      ...ledger.describe((id) => health?.sizeOf(id)),
      witness,
      rereadShare: reread?.share,
    };
    for (const [pack, object] of this.#damaged) if (pack in contents.packs.meta) throw new InheritedDamage(object);
    await this.destination.commit({ summary: { ...shared, ...own, changes: changes?.method ?? null }, contents });
    return {
      ...own,
      encrypted: this.destination.opened.repository.key !== null,
      parent: parent?.listed.id ?? null,
      changes: changes && { method: changes.method, reason: changes.reason },
      ...this.#upkeep,
      bytesReread: this.#bytesReread,
      bytesResumed: ledger.bytesFromOthers(parent?.manifest.contents),
    };
  }

  // WAL summaries leave out hint bits, so only by the file's times is a difference a fault.
  #reportSilentChange(path: string): void {
    if (this.#reuse.changes?.method !== 'metadata' || ++this.#silentChanges > SILENT_CHANGES_NAMED_MAX) return;
    this.job.warn(
      `${path} differs from the previous backup although its size and times are the same, so its disk may be failing; it was backed up as it is now`,
    );
  }

  async #reportDamage(object: string): Promise<void> {
    const { opened, source } = this.destination;
    this.job.warn(`the stored object ${object} is damaged; \`direct-backup verify\` shows which backups are affected`);
    const pack = packIdOf(object, source);
    if (!pack) return;
    this.#damaged.set(pack, object);
    await markDamaged(opened.repository, source, pack);
  }
}
