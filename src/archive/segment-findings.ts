import pLimit from 'p-limit';
import { hash128 } from '../codec/hash.js';
import type { Seam } from '../postgres/wal/seam.js';
import { DamageError, onlyDamage } from '../repository/format/damage.js';
import { MemoryBudget } from '../repository/memory-budget.js';
import type { ArchivedFile, WalArchive, WalInfo } from './archive.js';

const READS_AT_ONCE = 32;

export type WalReader = Pick<WalArchive, 'objectOf' | 'read' | 'readInfo'>;

/** What is known of an archived segment beyond its name. Nothing, until it is examined. */
export interface SegmentFinding {
  readonly damage?: DamageError;
  readonly bytes?: number;
  readonly seam?: Seam | undefined;
  readonly minimalLsn?: string | null | undefined;
  readonly lastRecordLsn?: string | null | undefined;
}

/** Reads the files of an archive, and remembers what their first frames say. */
export class SegmentFindings {
  readonly archive: WalReader;
  readonly memoryBudget = new MemoryBudget();
  readonly #infos = new Map<string, Promise<WalInfo>>();
  readonly #findings = new Map<string, SegmentFinding>();

  constructor(archive: WalReader, files: readonly ArchivedFile[]) {
    this.archive = archive;
    for (const { name, fault } of files) if (fault) this.note(name, { damage: fault });
  }

  of(name: string): SegmentFinding {
    return this.#findings.get(name) ?? {};
  }

  /** For a caller that has read the whole file. */
  note(name: string, finding: SegmentFinding): void {
    this.#findings.set(name, { ...this.of(name), ...finding });
  }

  async examine(names: readonly string[]): Promise<void> {
    const unknown = names.filter((name) => this.of(name).bytes === undefined && !this.of(name).damage);
    await pLimit(READS_AT_ONCE).map(unknown, (name) => this.infoIfSound(name));
  }

  /** What was noted about a listed file when it was archived. */
  info(name: string): Promise<WalInfo> {
    const info = this.#infos.get(name) ?? this.#readInfo(name);
    this.#infos.set(name, info);
    return info;
  }

  /** Like `info`, but null for a damaged file. */
  infoIfSound(name: string): Promise<WalInfo | null> {
    return this.info(name).catch((error: unknown) => {
      this.note(name, { damage: onlyDamage(error) });
      return null;
    });
  }

  async content(name: string): Promise<Buffer> {
    return (await this.archive.read(name)) ?? this.#vanished(name);
  }

  /** The very content that `info` describes. Another repository may have something else under that name. */
  async describedContent(name: string): Promise<Buffer> {
    const [content, { hash }] = await Promise.all([this.content(name), this.info(name)]);
    if (hash128(content).toString('hex') === hash) return content;
    throw new DamageError(this.archive.objectOf(name), 'its copies differ, or it has changed since it was first read');
  }

  async #readInfo(name: string): Promise<WalInfo> {
    const info = (await this.archive.readInfo(name)) ?? this.#vanished(name);
    this.memoryBudget.take(this.archive.objectOf(name), JSON.stringify(info).length);
    const { bytes, summary } = info;
    const { seam, lastRecordLsn, minimalLsn } = summary ?? {};
    this.#findings.set(name, { bytes, seam, lastRecordLsn, minimalLsn, ...this.of(name) });
    return info;
  }

  #vanished(name: string): never {
    throw new DamageError(this.archive.objectOf(name), 'it is missing');
  }
}
