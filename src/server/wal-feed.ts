// A supervised server gets its WAL from this process, so it needs no credentials and can get nothing but what was planned.
import { chown } from 'node:fs/promises';
import { join, relative } from 'node:path';
import pLimit, { type LimitFunction } from 'p-limit';
import { deliver } from '../archive/deliver.js';
import { segmentsAhead, segmentsInFlight } from '../archive/prefetch-limits.js';
import { encodePath } from '../common/paths.js';
import { formatTimestamp } from '../common/time.js';
import { freeBytes } from '../io/raw-bytes.js';
import type { Job } from '../job/job.js';
import { isHistoryName } from '../postgres/wal/segment.js';
import type { Replay } from '../recovery/plan.js';
import { isFetched, type PlannedSegment, plannedSegments } from '../recovery/planned-wal.js';
import type { ServerContext } from './supervised-server.js';
import { redirect, type WalEdit } from './tablespace-redirect.js';

export interface FeedOptions {
  readonly replay: Replay;
  /** For the tablespaces that replay creates elsewhere than its WAL says. */
  readonly edits: readonly WalEdit[];
  /** There is a cap on memory, so it holds one segment at a time. */
  readonly sparesMemory: boolean;
}

export class WalFeed {
  readonly #job: Job;
  readonly #context: ServerContext;
  readonly #replay: Replay;
  readonly #edits: readonly WalEdit[];
  readonly #segments: readonly PlannedSegment[];
  readonly #segmentBytes: number;
  readonly #indexOf: ReadonlyMap<string, number>;
  readonly #inTurn: LimitFunction;
  /** By index: those that are in the work directory, or on their way there. */
  readonly #spooled = new Map<number, Promise<void>>();
  #furthest = 0;

  constructor(job: Job, context: ServerContext, { replay, edits, sparesMemory }: FeedOptions) {
    this.#job = job;
    this.#context = context;
    this.#replay = replay;
    this.#edits = edits;
    this.#segments = plannedSegments(replay, false);
    this.#segmentBytes = replay.backup.cluster.walSegmentSize;
    this.#indexOf = new Map(this.#segments.map(({ name }, index) => [name, index]));
    this.#inTurn = pLimit(sparesMemory ? 1 : segmentsInFlight(this.#segmentBytes));
    job.restartProgress(this.#segments.length * this.#segmentBytes);
    job.defer(() => this.settle());
    this.#fetchFrom(0);
  }

  /** Any code above 125 stops the server, as it must if this process has gone. */
  get restoreCommand(): string {
    const take = `mv -f ${relative(this.#context.dataDir, this.#context.workDir)}/%f "%p" && exit`;
    return `echo %f >&4 && read -r answer <&4 && case $answer in ready) ${take};; absent) exit 1;; esac; exit 126`;
  }

  /** After `absent` the server looks in pg_wal. */
  readonly answer = async (name: string): Promise<string> => {
    try {
      return (await (isHistoryName(name) ? this.#history(name) : this.#segment(name))) ? 'ready' : 'absent';
    } catch (error) {
      this.#job.fail(error);
      return 'failed';
    }
  };

  /** Resolves when nothing more is being written. */
  async settle(): Promise<void> {
    await Promise.allSettled(this.#spooled.values());
  }

  /** Those of ancestors, and any that has been archived since the plan was made, whose number is then taken. */
  async #history(name: string): Promise<boolean> {
    const { timelines, walPath, endTimeline, highestTimeline, isForeign } = this.#replay;
    const timeline = Number.parseInt(name, 16);
    const isAncestor = timeline < endTimeline && walPath.lineage.endOf(timeline) !== undefined && !isForeign;
    if (isAncestor ? !timelines.has(name) : timeline <= highestTimeline || timelines.listing.isEmpty) return false;
    const content = await timelines.findings.archive.read(name);
    if (content) await this.#put(name, content);
    return content !== null;
  }

  async #segment(name: string): Promise<boolean> {
    const index = this.#indexOf.get(name);
    if (index === undefined) return false;
    await this.#report(index);
    this.#fetchFrom(index);
    await this.#spooled.get(index);
    return this.#spooled.delete(index);
  }

  /** The server asks for its checkpoint first, and may then go back to where replay begins. */
  async #report(index: number): Promise<void> {
    if (index !== this.#furthest + 1) return;
    this.#furthest = index;
    this.#job.advance(this.#segmentBytes);
    const { lastCommitUs } = await this.#replay.walPath.digest(index - 1);
    if (lastCommitUs !== null) this.#job.reachedTime = formatTimestamp(lastCommitUs);
  }

  #fetchFrom(from: number): void {
    const ahead = this.#segments.slice(from, from + 1 + segmentsAhead(this.#segmentBytes));
    for (const [distance, segment] of ahead.entries()) {
      if (!isFetched(segment) || this.#spooled.has(from + distance)) continue;
      const spooling = this.#inTurn(async () => {
        this.#job.signal.throwIfAborted();
        const content = await this.#replay.walPath.content(segment.stored);
        await this.#put(segment.name, redirect(content, segment.stored.startLsn, this.#edits));
      });
      spooling.catch(() => {}); // It matters once replay gets that far.
      this.#spooled.set(from + distance, spooling);
    }
  }

  async #put(name: string, content: Buffer): Promise<void> {
    const { dataDir, workDir, owner } = this.#context;
    const path = join(workDir, name);
    await deliver(content, path, dataDir);
    freeBytes(content);
    if (owner) await chown(encodePath(path), owner.uid, owner.gid);
  }
}
