import { BackupError, hasCode, toBackupError } from '../errors.js';
import type { WalSummary } from '../postgres/wal-scan.js';
import { confirmMiss } from './fetch-outcome.js';
import type { Laggards } from './laggards.js';
import { WalArchive } from './wal-archive.js';
import { type WalRepository, workingRepository } from './wal-repositories.js';

/** A repository that has not delivered by then goes on trying, but the next is asked as well. */
const HEAD_START = { msMin: 1000, timesLastRead: 3 };

interface Parts {
  readonly source: string;
  readonly version: number;
  readonly laggards: Laggards;
  readonly warn: (warning: string) => void;
}

/** The archives that `wal-fetch` or its prefetcher reads, as one. */
export class ArchiveReaders {
  readonly #all: readonly WalRepository[];
  readonly #parts: Parts;
  readonly #archives = new Map<WalRepository, Promise<WalArchive>>();
  #lastReadMs = 0;

  constructor(all: readonly WalRepository[], parts: Parts) {
    this.#all = all;
    this.#parts = parts;
  }

  /** The first sound copy, in `target` if that can be. Null only if every repository answered that it has none. */
  async read(name: string, target?: Buffer): Promise<Buffer | null> {
    const { laggards, warn } = this.#parts;
    const order = this.#all.toSorted((a, b) => Number(laggards.has(a.url)) - Number(laggards.has(b.url)));
    // A read that is overtaken ends later, when the target may hold another file.
    const room = order.length === 1 ? target : undefined;
    const failures = new Map<WalRepository, BackupError>();
    const pending = new Map<WalRepository, Promise<{ one: WalRepository; content: Buffer | null }>>();
    const waiting = [...order];
    while (waiting.length > 0 || pending.size > 0) {
      const next = waiting.shift();
      if (next) {
        const reading = this.#readFrom(next, name, room).catch((error: unknown) => {
          failures.set(next, toBackupError(error, next.job.signal));
          return null;
        });
        pending.set(
          next,
          reading.then((content) => ({ one: next, content })),
        );
      }
      const answer = await this.#firstOf([...pending.values()], waiting.length > 0);
      if (answer) pending.delete(answer.one);
      if (!answer?.content) continue;
      for (const one of order.slice(0, order.indexOf(answer.one))) {
        const failure = failures.get(one);
        if (!failure && !pending.has(one)) continue;
        warn(
          `${name} came from ${answer.one.url}, and not ${one.url}: ${failure?.message ?? 'it did not answer in time'}`,
        );
        if (!hasCode(failure, 'OBJECT_DAMAGED')) await laggards.add(one.url);
      }
      await laggards.delete(answer.one.url);
      return answer.content;
    }
    this.#refuseMiss(name, failures);
    return null;
  }

  /** What was noted about a segment. Null only if every repository answered that it has no such thing. */
  async summaryOf(name: string): Promise<WalSummary | null> {
    const failures = new Map<WalRepository, BackupError>();
    for (const one of this.#all) {
      try {
        const summary = (await (await this.#archiveOf(one)).readInfo(name))?.summary;
        if (summary) return summary;
      } catch (error) {
        failures.set(one, toBackupError(error, one.job.signal));
      }
    }
    this.#refuseMiss(name, failures);
    return null;
  }

  /** Throws unless a null from `read` means that the file was never archived. */
  async confirmMiss(name: string): Promise<void> {
    const { source, version } = this.#parts;
    const failures = new Map<WalRepository, BackupError>();
    const holds = await Promise.all(
      this.#all.map((one) =>
        confirmMiss(workingRepository(one), source, version).catch((error: unknown) => {
          failures.set(one, toBackupError(error, one.job.signal));
        }),
      ),
    );
    // The source is right if one has it, and another may well be for other sources so far.
    if (holds.includes(true))
      for (const [one, { code }] of failures) if (code === 'SOURCE_NOT_FOUND') failures.delete(one);
    this.#refuseMiss(name, failures);
  }

  #archiveOf(one: WalRepository): Promise<WalArchive> {
    const opening = this.#archives.get(one) ?? this.#open(one);
    this.#archives.set(one, opening);
    return opening.catch((error: unknown) => {
      this.#archives.delete(one);
      throw error;
    });
  }

  async #readFrom(one: WalRepository, name: string, target: Buffer | undefined): Promise<Buffer | null> {
    const archive = await this.#archiveOf(one);
    const startedAtMs = performance.now();
    const content = await archive.read(name, target);
    if (content) this.#lastReadMs = performance.now() - startedAtMs;
    return content;
  }

  // Without a key the marker can wait for a miss, because an encrypted object says by itself that it is one.
  async #open(one: WalRepository): Promise<WalArchive> {
    const repository = workingRepository(one);
    if (repository.secret) await repository.mustExist();
    return new WalArchive(repository, this.#parts.source, this.#parts.version);
  }

  async #firstOf<Answer>(answers: readonly Promise<Answer>[], hasNext: boolean): Promise<Answer | null> {
    let timer: NodeJS.Timeout | undefined;
    const headStart = new Promise<null>((resolve) => {
      const waitMs = Math.max(HEAD_START.msMin, HEAD_START.timesLastRead * this.#lastReadMs);
      if (hasNext) timer = setTimeout(resolve, waitMs, null);
    });
    return Promise.race([...answers, headStart]).finally(() => clearTimeout(timer));
  }

  // Optional ones count too: while a required one is down, they can take a file that it never gets.
  #refuseMiss(name: string, failures: ReadonlyMap<WalRepository, BackupError>): void {
    const [first] = failures.values();
    if (!first) return;
    if (this.#all.length === 1 || first.code === 'ABORTED' || first.code === 'TIMEOUT') throw first;
    const reasons = [...failures].map(([{ url }, { message }]) => `${url}: ${message}`);
    throw new BackupError(first.code, `no repository gave ${name}, but it may exist in ${reasons.join('; or in ')}`, {
      hint: `${first.hint}; or, to do without what only that repository has, take it out of restore_command`,
      cause: first,
    });
  }
}
