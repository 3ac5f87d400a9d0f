import pLimit from 'p-limit';
import type { Job } from '../../job/job.js';
import { DamageError, onlyDamage } from '../../repository/format/damage.js';
import type { Extent } from '../../repository/format/json.js';
import { manifestName, type PackKind, packIdOf, spanBytes } from '../../repository/format/layout.js';
import type { Manifest } from '../../repository/format/manifest.js';
import { listDamaged, markDamaged, markName } from '../../repository/records/marks.js';
import type { ListedBackup, Repository } from '../../repository/repository.js';
import { dataExtentsOf } from '../../repository/spans/file-list.js';
import type { CheckedSpan, SpanToCheck } from '../../repository/spans/span-checker.js';
import type { StoredSpan } from '../../repository/spans/span-plan.js';
import { checkPacks, listPacks } from '../../repository/stored-packs.js';
import type { WorkerPool } from '../../workers/pool.js';
import { inBatches } from '../../workers/task-queue.js';
import { CheckedCache } from './checked-cache.js';
import type { Problems } from './problems.js';
import type { VerifyTask } from './worker.js';

const CALLS_AT_ONCE = 16;

export type VerifyWorkers = WorkerPool<null, VerifyTask, CheckedSpan[]>;

interface Checker {
  readonly job: Job;
  readonly repository: Repository;
  /** Null to check only presence and size. */
  readonly workers: VerifyWorkers | null;
  readonly problems: Problems;
  /** Every backup of a source is checked. */
  readonly isWhole: boolean;
}

interface Work {
  readonly path: string;
  readonly span: StoredSpan;
  readonly bytes: number;
  readonly remainder: SpanToCheck;
}

/** Checks the manifests and packs of `backups`, and marks damaged packs. Returns how many bytes of files were found sound. */
export async function verifyBackups(backups: readonly ListedBackup[], checker: Checker): Promise<number> {
  let bytesSound = 0;
  for (const source of new Set(backups.map((backup) => backup.source))) {
    const marked = await listDamaged(checker.repository, source);
    const check = new SourceCheck(source, await listPacks(checker.repository, source), checker);
    for await (const [{ id }, read] of checker.repository.readManifests(
      backups.filter((one) => one.source === source),
    )) {
      const damage = read instanceof DamageError ? read : await check.checkBackup(read).catch(onlyDamage);
      if (damage) checker.problems.add(damage, id);
    }
    await check.markDamage(marked);
    await check.unmarkMended(marked);
    bytesSound += check.bytesSound;
  }
  return bytesSound;
}

/** Checks one source's backups in turn. What they share is read for the first, unless it is damaged. */
class SourceCheck {
  bytesSound = 0;
  readonly #source: string;
  readonly #stored: ReadonlyMap<string, number>;
  readonly #checker: Checker;
  readonly #cache = new CheckedCache();
  readonly #headerFaults = new Map<string, DamageError | null>();
  /** Packs that are missing or have the wrong size. */
  readonly #lost = new Set<string>();

  constructor(source: string, stored: ReadonlyMap<string, number>, checker: Checker) {
    this.#source = source;
    this.#stored = stored;
    this.#checker = checker;
  }

  async checkBackup(manifest: Manifest): Promise<void> {
    const { workers, problems } = this.#checker;
    const backup = manifest.summary;
    const { present, lost } = checkPacks(manifest, this.#stored);
    for (const error of lost) {
      this.#lost.add(error.object);
      problems.add(error, backup.id);
    }
    if (!workers) return;
    for (const fault of await pLimit(CALLS_AT_ONCE).map(present, (name) => this.#checkHeader(name)))
      if (fault) problems.add(fault, backup.id);

    const taskFor = (works: Work[]): VerifyTask => ({ source: this.#source, spans: works.map((w) => w.remainder) });
    for await (const [works, results] of workers.map(inBatches(this.#worksOf(manifest)), taskFor)) {
      for (const [i, { path, span }] of works.entries()) {
        const result = results[i] as CheckedSpan;
        this.#cache.learn(span, result);
        for (const fault of result.damage) problems.add(fault, backup.id, path);
        if (result.damage.length === 0) this.bytesSound += span.bytes;
      }
    }
  }

  /** Needs no write rights: without them, the problems say that only a full backup helps. */
  async markDamage(marked: ReadonlySet<string>): Promise<void> {
    const { repository, problems } = this.#checker;
    let mayWrite = true;
    const mark = async (id: string): Promise<boolean> => {
      if (marked.has(id)) return true;
      if (!mayWrite) return false;
      try {
        await markDamaged(repository, this.#source, id);
        return true;
      } catch {
        repository.signal.throwIfAborted();
        mayWrite = false;
        return false;
      }
    };
    await pLimit(CALLS_AT_ONCE).map(problems.all, async ({ object }) => {
      const id = packIdOf(object, this.#source);
      // A push sees for itself that a pack is lost.
      if (id) problems.setCure(object, this.#lost.has(object) || (await mark(id)) ? 'push' : 'full push');
    });
  }

  /** A pack that was put back from a copy is sound again. Without the right to delete, its mark stays and costs a re-upload. */
  async unmarkMended(marked: ReadonlySet<string>): Promise<void> {
    const { repository, problems, isWhole } = this.#checker;
    const { storage, signal } = repository;
    // Damage in one object can hide what lies behind it.
    if (!isWhole || problems.all.length > 0) return;
    const read = [...this.#headerFaults.keys()].map((name) => packIdOf(name, this.#source) ?? '');
    const names = read.filter((id) => marked.has(id)).map((id) => markName('damaged', this.#source, id));
    if (names.length > 0) await storage.delete(names, { signal }).catch(() => signal.throwIfAborted());
  }

  async #checkHeader(name: string): Promise<DamageError | null> {
    if (!this.#headerFaults.has(name))
      this.#headerFaults.set(name, await this.#checker.repository.checkHeader(name).then(() => null, onlyDamage));
    return this.#headerFaults.get(name) ?? null;
  }

  async *#worksOf(manifest: Manifest): AsyncGenerator<Work> {
    requireListed(manifest, 'meta', [...manifest.contents.tree, ...manifest.contents.closing]);
    for await (const entry of this.#checker.repository.entriesOf(manifest)) {
      if (entry.type !== 'file') continue;
      for (const [number, { layers }] of entry.spans.entries()) {
        const indexes = layers.map(({ index }) => index);
        requireListed(manifest, 'meta', indexes);
        requireListed(manifest, 'data', layers.flatMap(dataExtentsOf));
        const span = { bytes: spanBytes(entry.size, number), layers };
        const remainder = this.#cache.remainderOf(span);
        if (remainder) yield { path: entry.path, span, bytes: span.bytes, remainder };
        else {
          this.bytesSound += span.bytes;
          this.#checker.job.advance(span.bytes);
        }
      }
    }
  }
}

/** A prune would delete a pack that no manifest lists, and a copy would leave it behind. */
function requireListed({ summary, contents }: Manifest, kind: PackKind, extents: readonly Extent[]): void {
  const [unlisted] = extents.find(([pack]) => contents.packs[kind][pack] === undefined) ?? [];
  if (unlisted === undefined) return;
  throw new DamageError(manifestName(summary.source.id, summary.id), `it uses the pack ${unlisted} without listing it`);
}
