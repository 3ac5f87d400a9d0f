import { type ChildProcess, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Duplex, Readable, Writable } from 'node:stream';
import { runAs } from '../linux/accounts.js';
import { ownServers } from '../postgres/client-activity.js';
import { type Account, environmentFor } from './programs.js';

/** However this process ends, descriptor 3 closes, and the server is told to quit. A line calls the watch off. */
const WATCHDOG = '(read -r _ <&3 || kill -QUIT $$) >/dev/null 2>&1 4<&- & exec "$@" 3<&-';
const COMPLAINTS_MAX = 200;
const READY = 'LOG:  database system is ready to accept connections';
const STARTED = /^LOG: {2}starting PostgreSQL/;
/** Of all that is only logged, what explains a failure. */
const TELLING = /terminated by|invalid|incorrect|unexpected|record with|contrecord|exited with exit code [^1]/;
const ROUTINE = /^(LOG|WARNING|NOTICE):|^$/;

interface RunOptions {
  /** Is given each line that the server's commands write to descriptor 4, and they can read its result there. */
  readonly answer?: (request: string) => Promise<string>;
  readonly env?: NodeJS.ProcessEnv;
  readonly onLog?: ((line: string) => void) | undefined;
}

/** One run of a server, which cannot outlive this process. */
export class PostmasterProcess {
  /** What its log said that could explain a failure. */
  readonly complaints: string[] = [];
  /** Whether it got past its settings and libraries. */
  hasStarted = false;
  /** True once it accepts connections, or false if it ends first. */
  readonly ready: Promise<boolean>;
  /** Whether it ended well. By then all its children have ended too. */
  readonly ended: Promise<boolean>;
  readonly #child: ChildProcess;

  constructor(
    path: string,
    words: readonly string[],
    owner: Account | null,
    { answer = async () => '', env = environmentFor(owner), onLog }: RunOptions,
  ) {
    const { program, args, ids } = runAs(owner, '/bin/sh', ['-c', WATCHDOG, 'sh', path, ...words]);
    const child = spawn(program, args, {
      ...ids,
      cwd: '/',
      env,
      detached: true,
      stdio: ['ignore', 'ignore', 'pipe', 'pipe', 'pipe'],
    });
    this.#child = child;
    const { pid = 0 } = child;
    ownServers.add(pid);
    child.once('close', () => ownServers.delete(pid));
    // Whoever is gone needs no line.
    const watch = (child.stdio[3] as Writable).on('error', () => {});
    const channel = (child.stdio[4] as Duplex).on('error', () => {});
    createInterface(channel)
      .on('line', (request) => void answer(request).then((line) => channel.write(`${line}\n`)))
      .on('error', () => {});
    child.on('error', ({ message }) => this.complaints.push(message));
    child.on('exit', () => {
      watch.end('\n');
      channel.end();
    });
    this.ended = new Promise((done) => child.on('close', (code) => done(code === 0)));
    this.ready = new Promise((done) => {
      this.#listen(child.stderr as Readable, () => done(true), onLog);
      void this.ended.then(() => done(false));
    });
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  stop(signal: 'SIGINT' | 'SIGQUIT'): Promise<boolean> {
    this.#child.kill(signal);
    return this.ended;
  }

  #listen(log: Readable, onReady: () => void, onLog: RunOptions['onLog']): void {
    let isKept = false;
    createInterface(log).on('line', (line) => {
      onLog?.(line);
      if (line === READY) onReady();
      this.hasStarted ||= STARTED.test(line);
      if (!/^(DETAIL|HINT|CONTEXT):|^\t/.test(line)) isKept = !ROUTINE.test(line) || TELLING.test(line);
      if (isKept && this.complaints.push(line) > COMPLAINTS_MAX) this.complaints.shift();
    });
  }
}
