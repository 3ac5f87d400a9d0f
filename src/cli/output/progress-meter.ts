import type { Progress } from '../../common/progress.js';
import { formatBytes, formatDuration, formatTime } from './format.js';

const RATE_WINDOW_MS = 10_000;
// Work is reported in large steps, so a rate over less time than this is noise.
const RATE_MIN_MS = 500;
const BAR_COLUMNS = 20;
const PHASE_TEXT = {
  starting: 'starting',
  checkpoint: 'waiting for a checkpoint',
  finishing: 'finishing',
  serving: 'serving',
} as const;

/** Turns progress reports into a line with the recent rate and the time left. */
export class ProgressMeter {
  #latest: Progress = { phase: 'starting', bytesDone: 0, bytesTotal: 0 };
  #samples: { atMs: number; bytesDone: number }[] = [];

  record(progress: Progress, atMs: number): void {
    if (progress.phase !== this.#latest.phase) this.#samples = [];
    this.#latest = progress;
    this.#samples.push({ atMs, bytesDone: progress.bytesDone });
    while (atMs - (this.#samples[1]?.atMs ?? atMs) >= RATE_WINDOW_MS) this.#samples.shift();
  }

  /** With `columns`, the line has a bar and sheds its least useful parts until it fits. */
  line(columns?: number): string {
    const { phase, bytesDone, bytesTotal, reachedTime } = this.#latest;
    if (phase !== 'copying' && phase !== 'replaying') return PHASE_TEXT[phase].slice(0, columns);

    // The total is an estimate, and a live database can outgrow it.
    const total = Math.max(bytesTotal, bytesDone);
    const fraction = total > 0 ? bytesDone / total : 0;
    const percent = `${Math.floor(fraction * 100)}%`;
    const bar = `[${'='.repeat(Math.floor(fraction * BAR_COLUMNS)).padEnd(BAR_COLUMNS)}]`;
    const reached = reachedTime ? ` to ${formatTime(reachedTime.replace(/\.\d+/, ''))}` : '';
    const amount =
      phase === 'replaying' ? `WAL replayed${reached}` : `${formatBytes(bytesDone)} of ${formatBytes(total)}`;
    const bytesPerSecond = this.#bytesPerSecond();
    const rate = bytesPerSecond === undefined ? '' : `${formatBytes(bytesPerSecond)}/s`;
    const left = bytesPerSecond ? `${formatDuration(Math.ceil((total - bytesDone) / bytesPerSecond))} left` : '';

    const join = (...parts: string[]): string => parts.filter(Boolean).join('  ');
    const plain = join(percent, amount, rate, left);
    if (columns === undefined) return plain;
    const layouts = [join(bar, plain), plain, join(percent, rate, left), join(percent, left)];
    return layouts.find((layout) => layout.length <= columns) ?? percent.slice(0, columns);
  }

  #bytesPerSecond(): number | undefined {
    const [first, last] = [this.#samples[0], this.#samples.at(-1)];
    if (!first || !last || last.atMs - first.atMs < RATE_MIN_MS) return undefined;
    return (Math.max(0, last.bytesDone - first.bytesDone) * 1000) / (last.atMs - first.atMs);
  }
}
