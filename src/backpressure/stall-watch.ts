import { statSync } from 'node:fs';
import { join } from 'node:path';
import { listNames } from '../io/live-files.js';
import { encodePath } from '../io/path-bytes.js';
import { ARCHIVE_STATUS_PATH, segmentStatuses } from '../postgres/archive-status.js';
import { isSegmentName } from '../postgres/wal-segment.js';
import type { Process } from './process-table.js';
import type { ClusterProcess } from './roles.js';

const COMMITS = 'commits';
/** With a longer gap between two looks, what was waiting at both may have run meanwhile. */
const GAP_MS_MAX = 2000;

/** Notices when an immune process, or every commit, has been waiting for the disk at look after look. */
export class StallWatch {
  readonly #walDir: string;
  readonly #statusDir: string;
  /** By process, or for commits. */
  #sinceMs = new Map<string, number>();
  #lookedAtMs = 0;

  constructor(dir: string) {
    this.#walDir = join(dir, 'pg_wal');
    this.#statusDir = join(dir, ARCHIVE_STATUS_PATH);
  }

  get seconds(): number {
    const isCurrent = performance.now() - this.#lookedAtMs <= GAP_MS_MAX;
    return isCurrent ? (this.#lookedAtMs - Math.min(this.#lookedAtMs, ...this.#sinceMs.values())) / 1000 : 0;
  }

  look(processes: readonly ClusterProcess[], table: ReadonlyMap<number, Process>): void {
    const nowMs = performance.now();
    const before = nowMs - this.#lookedAtMs <= GAP_MS_MAX ? this.#sinceMs : new Map<string, number>();
    const waiting = processes.filter(({ pid }) => table.get(pid)?.isWaitingForDisk);
    const draining = waiting.filter(({ group }) => group === 'immune');
    const keys = draining.map(({ pid }) => String(pid));
    // The key changes, and so the count starts again, whenever WAL is written.
    if (waiting.some(({ group }) => group === 'throttled')) keys.push(`${COMMITS} ${this.#lastWalWrite()}`);
    this.#sinceMs = new Map(keys.map((key) => [key, before.get(key) ?? nowMs]));
    this.#lookedAtMs = nowMs;
  }

  /** Of the newest segment that has been written to. Recycled ones come after it, and were last written long before. */
  #lastWalWrite(): number {
    const newest = segmentStatuses(listNames(this.#statusDir) ?? []).at(-1)?.name ?? '';
    const [current] = (listNames(this.#walDir) ?? []).filter((name) => isSegmentName(name) && name > newest).sort();
    const path = encodePath(join(this.#walDir, current ?? ''));
    return statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  }
}
