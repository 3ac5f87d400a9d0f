import { WalArchive } from '../../archive/archive.js';
import { confirmMiss } from '../../archive/deliver.js';
import { BackupError, toBackupError } from '../../common/errors.js';
import { hedgedRead } from '../../mirrors/hedged-read.js';
import { type Mirror, workingRepository } from '../../mirrors/mirror-set.js';
import type { SlowRepositories } from '../../mirrors/slow.js';
import type { SegmentDigest } from '../../postgres/wal/digest.js';
import type { Ask } from './standby.js';

/** How long a repository has to deliver before the next is asked as well. */
const HEAD_START = { msMin: 1000, timesLastRead: 3 };

interface Parts {
  readonly source: string;
  readonly version: number;
  readonly slow: SlowRepositories;
  readonly ask?: Ask | undefined;
  readonly warn: (warning: string) => void;
}

/** The archives that `wal-fetch` or its prefetcher reads, as one. */
export class ArchiveReaders {
  readonly #mirrors: readonly Mirror[];
  readonly #parts: Parts;
  readonly #ask: Ask;
  readonly #archives = new Map<Mirror, Promise<WalArchive>>();
  #lastReadMs = 0;

  constructor(mirrors: readonly Mirror[], parts: Parts) {
    this.#mirrors = mirrors;
    this.#parts = parts;
    this.#ask = parts.ask ?? (async (_mirror, call) => call());
  }

  /** The first sound copy, in `target` if that can be. Null only if every repository answered that it has none. */
  async read(name: string, target?: Buffer): Promise<Buffer | null> {
    // A read that is overtaken ends later, when the target may hold another file.
    const buffer = this.#mirrors.length === 1 ? target : undefined;
    const read = (mirror: Mirror): Promise<Buffer | null> =>
      this.#ask(mirror, () => this.#readFrom(mirror, name, buffer));
    const headStartMs = (): number => Math.max(HEAD_START.msMin, HEAD_START.timesLastRead * this.#lastReadMs);
    const { content, failures } = await hedgedRead(this.#mirrors, name, read, { ...this.#parts, headStartMs });
    if (!content) this.#refuseMiss(name, failures);
    return content;
  }

  /** What was noted about a segment. Null only if every repository answered that it has no such thing. */
  async digestOf(name: string): Promise<SegmentDigest | null> {
    const failures = new Map<Mirror, BackupError>();
    for (const mirror of this.#mirrors) {
      try {
        const digest = (await this.#ask(mirror, async () => (await this.#archiveOf(mirror)).readInfo(name)))?.summary;
        if (digest) return digest;
      } catch (error) {
        failures.set(mirror, toBackupError(error, mirror.job.signal));
      }
    }
    this.#refuseMiss(name, failures);
    return null;
  }

  /** Throws unless a null from `read` means that the file was never archived. */
  async confirmMiss(name: string): Promise<void> {
    const { source, version } = this.#parts;
    const failures = new Map<Mirror, BackupError>();
    const holds = await Promise.all(
      this.#mirrors.map((mirror) =>
        this.#ask(mirror, async () => confirmMiss(workingRepository(mirror), source, version)).catch(
          (error: unknown) => {
            failures.set(mirror, toBackupError(error, mirror.job.signal));
          },
        ),
      ),
    );
    // The source is right if one has it, and another may well be for other sources so far.
    if (holds.includes(true))
      for (const [mirror, { code }] of failures) if (code === 'SOURCE_NOT_FOUND') failures.delete(mirror);
    this.#refuseMiss(name, failures);
  }

  #archiveOf(mirror: Mirror): Promise<WalArchive> {
    const opening = this.#archives.get(mirror) ?? this.#open(mirror);
    this.#archives.set(mirror, opening);
    return opening.catch((error: unknown) => {
      this.#archives.delete(mirror);
      throw error;
    });
  }

  async #readFrom(mirror: Mirror, name: string, target: Buffer | undefined): Promise<Buffer | null> {
    const archive = await this.#archiveOf(mirror);
    const startedAtMs = performance.now();
    const content = await archive.read(name, target);
    if (content) this.#lastReadMs = performance.now() - startedAtMs;
    return content;
  }

  // Without a key the marker can wait for a miss, because an encrypted object says by itself that it is one.
  async #open(mirror: Mirror): Promise<WalArchive> {
    const repository = workingRepository(mirror);
    if (repository.secret) await repository.mustExist();
    return new WalArchive(repository, this.#parts.source, this.#parts.version);
  }

  // Optional ones count too: while a required one is down, they can take a file that it never gets.
  #refuseMiss(name: string, failures: ReadonlyMap<Mirror, BackupError>): void {
    const [first] = failures.values();
    if (!first) return;
    if (this.#mirrors.length === 1 || first.code === 'ABORTED' || first.code === 'TIMEOUT') throw first;
    const reasons = [...failures].map(([{ url }, { message }]) => `${url}: ${message}`);
    throw new BackupError(first.code, `no repository gave ${name}, but it may exist in ${reasons.join('; or in ')}`, {
      hint: `${first.hint}; or, to do without what only that repository has, take it out of restore_command`,
      cause: first,
    });
  }
}
