import { type ChildProcess, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { closeSync, openSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { readIfPresent } from '../io/optional-file.js';
import { runAs } from '../io/run-as.js';
import type { Job } from '../pipeline/job.js';
import { blame, DrillFailure, unavailable } from './failure.js';
import { CONFIG_NAME } from './isolation.js';
import { environmentFor, runProgram } from './programs.js';
import type { Stage } from './stage.js';

const POLL_INTERVAL_MS = 50;
const STATUS_LINE = 7;
/** However this process ends, descriptor 3 closes, and the server is told to quit. A line calls the watch off. */
const WATCHDOG = '(read -r _ <&3 || kill -QUIT $$) >/dev/null 2>&1 & exec "$@" 3<&-';

/** The private server of a drill. It ends with the job, at once if that is aborted. */
export class DrillServer {
  readonly stage: Stage;
  /** A superuser, once `admitUs` has made it. */
  readonly role = `direct_backup_drill_${randomBytes(4).toString('hex')}`;
  readonly #job: Job;
  readonly #passphrase: string | undefined;
  readonly #program: string;
  readonly #args: readonly string[];
  #child: ChildProcess | null = null;
  #ended: Promise<void> = Promise.resolve();

  constructor(job: Job, stage: Stage, passphrase: string | undefined) {
    this.stage = stage;
    this.#job = job;
    this.#passphrase = passphrase;
    this.#program = join(stage.binDir, 'postgres');
    this.#args = ['-D', stage.workspace.dataDir, '-c', `config_file=${join(stage.workspace.root, CONFIG_NAME)}`];
    job.signal.addEventListener('abort', () => this.#child?.kill('SIGQUIT'), { once: true });
    job.defer(() => this.#stop('SIGQUIT'));
  }

  /** Replays to the target. Returns the seconds until the server would take writes. */
  async recover(): Promise<number> {
    const startedAtMs = performance.now();
    await this.#start('it does not recover');
    const seconds = Math.round(performance.now() - startedAtMs) / 1000;
    // Without a target, PostgreSQL takes any record that it cannot read for the end of the WAL.
    const last = this.stage.segments?.at(-1);
    if (last !== undefined && !(await this.#log()).includes(`restored log file "${last}"`))
      throw new DrillFailure(`recovery ended before it reached the last archived segment, ${last}`);
    return seconds;
  }

  /** The cluster's superuser may have any name, or no right to log in. Single-user mode needs neither. */
  async admitUs(): Promise<void> {
    await this.#stop('SIGINT');
    const input = `CREATE ROLE ${this.role} SUPERUSER LOGIN\nALTER DATABASE template1 ALLOW_CONNECTIONS true\n`;
    const args = ['--single', ...this.#args, '-c', 'exit_on_error=on', 'template1'];
    const { owner } = this.stage.workspace;
    const { ok, output } = await runProgram(this.#program, args, { owner, signal: this.#job.signal, input });
    if (!ok) throw blame('the recovered cluster cannot be opened', output);
    await this.#start('the recovered cluster does not start');
  }

  async #start(failure: string): Promise<void> {
    const { signal } = this.#job;
    signal.throwIfAborted();
    this.#spawn();
    const pidFile = join(this.stage.workspace.dataDir, 'postmaster.pid');
    while ((await readIfPresent(pidFile))?.split('\n')[STATUS_LINE]?.trim() !== 'ready') {
      if (!this.#child) {
        await this.#ended;
        const lines = (await this.#log()).split('\n');
        const complaints = lines.filter((line) => !line.startsWith('LOG:') || /terminated by/.test(line));
        throw blame(failure, complaints.join('\n'));
      }
      await sleep(POLL_INTERVAL_MS, undefined, { signal });
    }
  }

  #spawn(): void {
    const { owner, logFile } = this.stage.workspace;
    const env = { ...environmentFor(owner), DIRECT_BACKUP_PASSPHRASE: this.#passphrase };
    const log = openSync(logFile, 'w', 0o600);
    try {
      const { program, args, ids } = runAs(owner, '/bin/sh', ['-c', WATCHDOG, 'sh', this.#program, ...this.#args]);
      const child = spawn(program, args, {
        ...ids,
        cwd: '/',
        env,
        detached: true,
        stdio: ['ignore', log, log, 'pipe'],
      });
      const watch = (child.stdio[3] as Writable).on('error', () => {}); // A watchdog that is gone needs no line.
      this.#child = child;
      child.on('exit', () => {
        this.#child = null;
        watch.end('\n');
      });
      child.on('error', ({ message }) =>
        this.#job.fail(unavailable(message, 'check the limits on processes and users')),
      );
      this.#ended = new Promise((done) => child.on('close', () => done()));
    } finally {
      closeSync(log);
    }
  }

  #stop(signal: 'SIGINT' | 'SIGQUIT'): Promise<void> {
    this.#child?.kill(signal);
    return this.#ended;
  }

  #log(): Promise<string> {
    return readFile(this.stage.workspace.logFile, 'utf8');
  }
}
