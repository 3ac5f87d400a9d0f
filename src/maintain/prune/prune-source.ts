import type { Job } from '../../pipeline/job.js';
import type { OpenedRepository } from '../../pipeline/open-repository.js';
import { whichHistory } from '../../recovery/choose-history.js';
import { judgeHistories, liveLines } from '../../recovery/histories.js';
import { linesOf } from '../../recovery/lines.js';
import { sharesItsName } from '../../repository/retired-sources.js';
import { carriedIn } from '../../restore/latest-backup.js';
import { formatTime } from '../../time-text.js';
import { isAhead } from './clocks.js';
import { Deletion } from './deletion.js';
import { Needs } from './garbage.js';
import { type Kept, planRetention, type RetentionInput, type Rules } from './retention.js';
import type { Stock, StockedBackup } from './stock.js';
import { usedHistories, witnessesFor } from './used-histories.js';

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
    const input = await this.#inputFor(stock, rules);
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

  async #inputFor(stock: Stock, rules: Rules): Promise<RetentionInput> {
    const { history, backups, branches } = stock;
    const plain = { backups, branches, rules, nowMs: this.#nowMs(stock) };
    if (!history) return plain;
    const carriedBy = carriedIn(this.#job, this.#opened);
    const judged = await judgeHistories(history, await linesOf(history, carriedBy));
    const live = liveLines(judged);
    if (live.length > 1) {
      const { message, hint } = await whichHistory(history, live);
      this.#job.warn(`${message}. The rules hold for each; for a restore, ${hint}`);
    }
    const input = { ...plain, histories: usedHistories(history, judged) };
    const witnesses = await witnessesFor(history, judged, planRetention(input), carriedBy);
    // Without its first backup, it would seem to have come by its name through an upgrade.
    const [first] = backups;
    if (first?.summary.source.name && sharesItsName(await this.#opened.repository.listBackups(), stock.source))
      witnesses.add(first.id);
    return { ...input, witnesses };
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
