import { type BackupError, hasCode, messageOf, redactSecrets } from '../../common/errors.js';
import type { Progress } from '../../common/progress.js';
import type { Outcome } from '../command.js';
import type { OutputMode } from '../options/settings.js';
import { printable } from './escape.js';
import { ProgressMeter } from './progress-meter.js';
import { columnsOf, DEFAULT_COLUMNS, wrap } from './wrap.js';

const PLAIN_PROGRESS_INTERVAL_MS = 10_000;
const WARNINGS_REMEMBERED_MAX = 1000;
const CAUSES_MAX = 8;
const ERASE_TO_END = '\x1b[K';
const LABEL_COLORS = { error: 31, warning: 33, hint: 36, cause: 2 } as const;

type Console = Pick<NodeJS.Process, 'stderr' | 'env'> & { readonly stdout: NodeJS.WriteStream };

/** Everything that is printed: results to standard output, the rest to standard error. */
export class Reporter {
  #mode: OutputMode;
  readonly #console: Console;
  readonly #onTerminal: boolean;
  readonly #meter = new ProgressMeter();
  readonly #warned = new Set<string>();
  #liveLineShown = false;
  #hasAnnounced = false;
  #lastPlainLine = { phase: 'starting', atMs: performance.now() };
  #resultWritten: Promise<Error | null | undefined> | undefined;

  constructor(mode: OutputMode, console: Console) {
    this.#mode = mode;
    this.#console = console;
    this.#onTerminal = console.stderr.isTTY === true && console.env.TERM !== 'dumb';
    // A reader that has gone away must not stop a backup. `flush` reports a result that could not be written.
    console.stdout.on('error', () => {});
    console.stderr.on('error', () => {});
  }

  setMode(mode: OutputMode): void {
    this.#mode = mode;
  }

  progress(progress: Progress): void {
    if (this.#mode.quiet || this.#resultWritten) return;
    if (progress.phase === 'serving') return void this.#eraseLiveLine();
    const { stderr } = this.#console;
    const nowMs = performance.now();
    this.#meter.record(progress, nowMs);
    if (this.#onTerminal) {
      // A line that reaches the last column wraps on some terminals, and \r cannot return across a wrap.
      stderr.write(`\r${this.#meter.line((stderr.columns || DEFAULT_COLUMNS) - 1)}${ERASE_TO_END}`);
      this.#liveLineShown = true;
    } else if (
      progress.phase !== this.#lastPlainLine.phase ||
      nowMs - this.#lastPlainLine.atMs >= PLAIN_PROGRESS_INTERVAL_MS
    ) {
      this.#lastPlainLine = { phase: progress.phase, atMs: nowMs };
      this.note(`progress: ${this.#meter.line()}`);
    }
  }

  warn(warning: string, mayRepeat = false): void {
    if (mayRepeat && this.#warned.size >= WARNINGS_REMEMBERED_MAX) this.#warned.clear();
    if (this.#warned.has(warning) && !mayRepeat) return;
    this.#warned.add(warning);
    this.#labelled('warning', warning);
  }

  note(line: string): void {
    this.#writeMessage(line);
  }

  announce({ result, lines }: Outcome): void {
    this.#eraseLiveLine();
    this.#hasAnnounced = true;
    const printed = this.#mode.json ? [JSON.stringify(result)] : lines.map(printable);
    this.#console.stdout.write(printed.map((line) => `${line}\n`).join(''));
  }

  result(outcome: Outcome): void {
    for (const warning of outcome.warnings ?? []) this.warn(warning);
    const silent = this.#mode.quiet && outcome.isSummary && !outcome.damaged;
    const columns = outcome.verbatim ? Number.POSITIVE_INFINITY : columnsOf(this.#console.stdout, this.#console.env);
    this.#writeResult(outcome.result, silent ? [] : outcome.lines.flatMap((line) => wrap(printable(line), columns)));
    for (const { message, hint } of outcome.failures ?? []) {
      this.#labelled('error', message);
      this.#labelled('hint', hint);
    }
  }

  /** Goes to standard error even with --json, for the log of whatever captures the document. */
  error(error: BackupError): void {
    const { code, message, hint } = error;
    this.#labelled('error', message);
    if (this.#mode.verbose) for (const cause of causesOf(error)) this.#labelled('cause', cause);
    this.#labelled('hint', hint);
    this.#writeResult({ error: { code, message: redactSecrets(message), hint: redactSecrets(hint) } }, []);
  }

  /** Waits until everything is written. Returns why the result was not, unless its reader had merely left. */
  async flush(): Promise<Error | undefined> {
    const error = await this.#resultWritten;
    await new Promise((resolve) => this.#console.stderr.write('', resolve));
    return error && !hasCode(error, 'EPIPE') ? error : undefined;
  }

  #writeResult(document: object, lines: readonly string[]): void {
    this.#eraseLiveLine();
    const json = this.#hasAnnounced ? '' : `${JSON.stringify(document, null, 2)}\n`;
    const text = this.#mode.json ? json : lines.map((line) => `${line}\n`).join('');
    this.#resultWritten ??= new Promise((resolve) =>
      text ? this.#console.stdout.write(text, resolve) : resolve(null),
    );
  }

  #labelled(label: keyof typeof LABEL_COLORS, text: string): void {
    const colored = this.#onTerminal && !this.#console.env.NO_COLOR;
    const prefix = colored ? `\x1b[${LABEL_COLORS[label]}m${label}:\x1b[0m` : `${label}:`;
    this.#writeMessage(`${label}: ${printable(redactSecrets(text))}`, (plain) => plain.replace(`${label}:`, prefix));
  }

  /** In a log a message stays on one line, for grep and the journal. */
  #writeMessage(line: string, paint: (plain: string) => string = String): void {
    const { stderr, env } = this.#console;
    this.#eraseLiveLine();
    stderr.write(`${paint(wrap(line, columnsOf(stderr, env) ?? Number.POSITIVE_INFINITY).join('\n'))}\n`);
  }

  #eraseLiveLine(): void {
    if (this.#liveLineShown) this.#console.stderr.write(`\r${ERASE_TO_END}`);
    this.#liveLineShown = false;
  }
}

/** Messages only: the other properties of a driver's error can hold requests and credentials. */
function causesOf(error: BackupError): string[] {
  const lines: string[] = [];
  for (let cause = error.cause; cause !== undefined && lines.length < CAUSES_MAX; ) {
    lines.push(cause instanceof Error ? `${cause.name}: ${cause.message}` : messageOf(cause));
    cause = cause instanceof Error ? cause.cause : undefined;
  }
  if (error.code !== 'INTERNAL' || !(error.cause instanceof Error)) return lines;
  const frames = error.cause.stack?.split('\n').filter((line) => /^\s+at /.test(line)) ?? [];
  return [...lines, ...frames];
}
