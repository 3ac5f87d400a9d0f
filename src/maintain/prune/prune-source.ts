import type { Job } from '../../pipeline/job.js';
import type { OpenedRepository } from '../../pipeline/open-repository.js';
import { whichHistory } from '../../recovery/choose-history.js';
import { backupsOf, judgeHistories } from '../../recovery/histories.js';
import { linesOf } from '../../recovery/lines.js';
import { carriedIn } from '../../restore/latest-backup.js';
import { formatTime } from '../../time-text.js';
import { isAhead } from './clocks.js';
import { Deletion } from './deletion.js';
import { Needs } from './garbage.js';
import { type Kept, planRetention, type Rules, type UsedHistory } from './retention.js';
import type { Stock, StockedBackup } from './stock.js';

/** Prunes one source. */
export class SourcePrune {
  /** Oldest first; null for one that goes. */
  verdicts: [StockedBackup, Kept | null][] = [];
  readonly deletion: Deletion;
  readonly #job: Job;
  readonly #opened: OpenedRepository;
  readonly #dryRun: boolean;

  constructor(job: Job, opened: OpenedRepository, source: string, dryRun: boolean) {
    this.#job = job;
    this.#opened = opened;
    this.#dryRun = dryRun;
    this.deletion = new Deletion(job, opened.repository, source, dryRun);
  }

  async run(rules: Rules): Promise<void> {
    if (await this.deletion.claiming(() => this.#prune(rules))) return;
    this.#job.warn(`another prune is at work on ${this.deletion.source}, so this one left that source alone`);
  }

  async #prune(rules: Rules): Promise<void> {
    const { deletion } = this;
    const stock = await deletion.takeStock();
    this.#warnOfDoubts(stock);
    const histories = await this.#historiesIn(stock);
    const input = { backups: stock.backups, branches: stock.branches, histories, rules, nowMs: this.#nowMs(stock) };
    let kept = planRetention(input);
    const needs = new Needs(this.#opened.repository);
    await needs.add(stock.backups.filter(({ id }) => kept.has(id)));

    const doomed = (): StockedBackup[] => stock.backups.filter(({ id }) => !kept.has(id));
    const ids = doomed().map(({ id }) => id);
    await deletion.removeBackups(stock, ids, (pins) => {
      const backups = stock.backups.map((backup) => ({ ...backup, isPinned: backup.isPinned || pins.has(backup.id) }));
      kept = planRetention({ ...input, backups });
      return doomed();
    });
    this.verdicts = stock.backups.map((backup) => [backup, kept.get(backup.id) ?? null]);
    await deletion.sweep(kept.keys(), needs, () => needs.garbageIn(stock, kept));
  }

  /** Those that may be in use. */
  async #historiesIn({ history }: Stock): Promise<UsedHistory[]> {
    if (!history) return [];
    const judged = await judgeHistories(history, await linesOf(history, carriedIn(this.#job, this.#opened)));
    const live = judged.flatMap(({ line, standing }) => (standing === 'live' ? line : []));
    if (live.length > 1) {
      const { message, hint } = await whichHistory(history, live);
      this.#job.warn(`${message}. The rules hold for each; for a restore, ${hint}`);
    }
    const rivals = judged.filter(({ standing }) => standing !== 'replaced');
    return rivals
      .filter(({ standing }) => standing !== 'idle')
      .map(({ line }) => {
        const own = new Set(backupsOf(line));
        const shared = new Set(judged.flatMap((other) => (other.line === line ? [] : backupsOf(other.line))));
        const first = history.backups.findIndex((backup) => own.has(backup) && !shared.has(backup));
        // What it replaced may still be pushed, though nobody writes to it.
        const isInterleaved = first >= 0 && history.backups.slice(first).some((backup) => !own.has(backup));
        return { ids: [...own].map(({ id }) => id), hasRival: rivals.length > 1 || isInterleaved };
      });
  }

  /** The earlier of this host's time and the store's, so that one clock which is ahead shortens no window. */
  #nowMs({ backups }: Stock): number {
    const known = this.#dryRun ? Date.now() : Math.max(0, ...backups.map(({ committedMs }) => committedMs));
    return Math.min(Date.now(), this.deletion.startedAt?.getTime() ?? known);
  }

  #warnOfDoubts({ backups, history }: Stock): void {
    for (const backup of backups) {
      const { id, doubt, summary } = backup;
      if (doubt) this.#job.warn(`the backup ${id} does not count towards the rules: ${doubt}`);
      if (isAhead(backup, Date.now())) {
        const date = formatTime(summary.finishedAt);
        this.#job.warn(
          `the backup ${id} is dated in the future, ${date}, so it takes no other's place; check the clocks`,
        );
      }
    }
    for (const { message } of history?.timelines.damagedHistories ?? [])
      this.#job.warn(`${message}; that timeline's WAL stays`);
  }
}
