// A supervised server gets its WAL from this process, so it needs no credentials and can get nothing but what was planned.
import { chown } from 'node:fs/promises';
import { join, relative } from 'node:path';
import pLimit, { type LimitFunction } from 'p-limit';
import { encodePath } from '../io/path-bytes.js';
import { freeBytes } from '../io/raw-bytes.js';
import type { Job } from '../pipeline/job.js';
import { isHistoryName } from '../postgres/wal-segment.js';
import type { Replay } from '../recovery/plan.js';
import { isFetched, type PlannedSegment, plannedSegments } from '../recovery/planned-wal.js';
import { deliver } from '../wal/fetch-outcome.js';
import { formatMoment } from '../wal/moments.js';
import { PREFETCH_DEFAULT, PREFETCH_IN_FLIGHT, segmentsWithin } from '../wal/prefetch-limits.js';
import type { ServerSite } from './supervised-server.js';
import { redirect, type WalEdit } from './tablespace-redirect.js';

export interface FeedOrders {
  readonly replay: Replay;
  readonly edits: readonly WalEdit[];
  /** Hold one segment at a time. */
  readonly sparesMemory: boolean;
}

export class WalFeed {
  readonly #job: Job;
  readonly #site: ServerSite;
  readonly #replay: Replay;
  readonly #edits: readonly WalEdit[];
  readonly #segments: readonly PlannedSegment[];
  readonly #indexOf: ReadonlyMap<string, number>;
  readonly #inTurn: LimitFunction;
  /** By index: those that are in the work directory, or on their way there. */
  readonly #spooled = new Map<number, Promise<void>>();
  #furthest = 0;

  constructor(job: Job, site: ServerSite, { replay, edits, sparesMemory }: FeedOrders) {
    this.#job = job;
    this.#site = site;
    this.#replay = replay;
    this.#edits = edits;
    this.#segments = plannedSegments(replay, false);
    this.#indexOf = new Map(this.#segments.map(({ name }, index) => [name, index]));
    this.#inTurn = pLimit(sparesMemory ? 1 : segmentsWithin(PREFETCH_IN_FLIGHT, this.#segmentBytes));
    job.restartProgress(this.#segments.length * this.#segmentBytes);
    job.defer(() => this.settle());
    this.#fetchFrom(0);
  }

  /** Any code above 125 stops the server, as it must if this process has gone. */
  get restoreCommand(): string {
    const take = `mv -f ${relative(this.#site.dataDir, this.#site.workDir)}/%f "%p" && exit`;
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

  get #segmentBytes(): number {
    return this.#replay.backup.cluster.walSegmentSize;
  }

  /** Those of ancestors, and any that has been archived since the plan was made, whose number is then taken. */
  async #history(name: string): Promise<boolean> {
    const { timelines, way, endTimeline, highestTimeline, isForeign } = this.#replay;
    const timeline = Number.parseInt(name, 16);
    const isAncestor = timeline < endTimeline && way.lineage.endOf(timeline) !== undefined && !isForeign;
    if (isAncestor ? !timelines.has(name) : timeline <= highestTimeline || timelines.files.length === 0) return false;
    const content = await timelines.findings.archive.read(name);
    if (content) await this.#put(name, content);
    return content !== null;
  }

  async #segment(name: string): Promise<boolean> {
    const index = this.#indexOf.get(name);
    if (index === undefined) return false;
    await this.#report(index);
    this.#fetchFrom(index);
    const spooling = this.#spooled.get(index);
    await spooling;
    return this.#spooled.delete(index);
  }

  /** The server asks for its checkpoint first, and may then go back to where replay begins. */
  async #report(index: number): Promise<void> {
    if (index !== this.#furthest + 1) return;
    this.#furthest = index;
    this.#job.advance(this.#segmentBytes);
    const { lastCommitUs } = await this.#replay.way.summary(index - 1);
    if (lastCommitUs !== null) this.#job.reachedTime = formatMoment(lastCommitUs);
  }

  #fetchFrom(from: number): void {
    const ahead = this.#segments.slice(from, from + 1 + segmentsWithin(PREFETCH_DEFAULT, this.#segmentBytes));
    for (const [distance, segment] of ahead.entries()) {
      if (!isFetched(segment) || this.#spooled.has(from + distance)) continue;
      const spooling = this.#inTurn(async () => {
        this.#job.signal.throwIfAborted();
        await this.#put(
          segment.name,
          redirect(await this.#replay.way.content(segment.leg), segment.leg.startLsn, this.#edits),
        );
      });
      spooling.catch(() => {}); // It matters once replay gets that far.
      this.#spooled.set(from + distance, spooling);
    }
  }

  async #put(name: string, content: Buffer): Promise<void> {
    const { dataDir, workDir, owner } = this.#site;
    const path = join(workDir, name);
    await deliver(content, path, dataDir);
    freeBytes(content);
    if (owner) await chown(encodePath(path), owner.uid, owner.gid);
  }
}
