import { constants } from 'node:os';
import { BackupError, messageOf, toBackupError } from '../common/errors.js';
import type { ExitCodes } from './command.js';
import { intendedCommand } from './commands/index.js';
import { usualConfigPaths } from './config/config-files.js';
import { EXIT, exitCodeOfError, exitCodeOfOutcome } from './exit-codes.js';
import { readOutputMode } from './options/settings.js';
import { Reporter } from './output/reporter.js';
import { restrainHeap, tuneV8 } from './start/tune-v8.js';

// One Ctrl-C arrives twice under npm or timeout(1): from the terminal, and passed on by the parent.
// A closed terminal's SIGHUP comes from the shell and from the kernel, and never means that someone is in a hurry.
const SIGNAL_ECHO_MS = 200;
const HELP_WORDS = ['-h', '--help', '-V', '--version'];

const args = process.argv.slice(2);
const command = intendedCommand(args);
const exitCodes: ExitCodes = command?.serverExitCodes ?? EXIT;
const streams = command?.streams?.(args) && args[0] !== 'help' && !args.some((arg) => HELP_WORDS.includes(arg));
const { stderr, env } = process;
const reporter = new Reporter(readOutputMode(args, env), streams ? { stdout: stderr, stderr, env } : process);
const job = new AbortController();
let interruption: { exitCode: number; atMs: number } | undefined;
let ended = false;

process.exitCode = exitCodes.failed;
for (const signal of ['SIGHUP', 'SIGINT', 'SIGTERM']) process.on(signal, interrupt);
process.on('uncaughtException', fail);
// Node exits 0 when its event loop runs dry, even though a promise is still pending.
process.on('beforeExit', () => fail(new Error('the job stopped without finishing')));
restrainHeap(exitCodes === EXIT && Boolean(command?.isService || command?.options.includes('readers')));
run().then(end, fail);

async function run(): Promise<number> {
  // Node exits 1 when a static import is missing, before any handler is set. This module needs a package.
  const { parseCommandLine } = await import('./options/command-line.js');
  const request = parseCommandLine(args, process.env, {
    configPaths: usualConfigPaths(process.env),
    onOutputMode: (mode) => reporter.setMode(mode),
    announce: (outcome) => reporter.announce(outcome),
  });
  const outcome = await request(
    {
      signal: job.signal,
      ownsProcess: true,
      onProgress: (progress) => {
        if (progress.bytesDone > 0 && !command?.needsOptimiser) tuneV8();
        reporter.progress(progress);
      },
      onWarning: (warning) => reporter.warn(warning, command?.isService),
    },
    (text) => reporter.note(`note: ${text}`),
  );
  reporter.result(outcome);
  return exitCodeOfOutcome(outcome, process.env);
}

function interrupt(signal: NodeJS.Signals): void {
  if (!interruption) {
    interruption = { exitCode: exitCodes.interrupted ?? 128 + constants.signals[signal], atMs: performance.now() };
    reporter.note(`${signal}: cleaning up; a second signal stops at once`);
    job.abort();
  } else if (signal !== 'SIGHUP' && performance.now() - interruption.atMs > SIGNAL_ECHO_MS) {
    const hint = 'run it again; a restore goes on with --delta';
    if (!ended) reporter.error(new BackupError('ABORTED', 'stopped before it had cleaned up', { hint }));
    // process.exit waits for threads that are stuck in a system call; the signal's default action does not.
    process.removeAllListeners(signal);
    process.kill(process.pid, signal);
    // PID 1 of a container is spared that action.
    process.exit(128 + constants.signals[signal]);
  }
}

function fail(thrown: unknown): void {
  if (ended) return;
  const error = toBackupError(thrown, thrown instanceof BackupError ? undefined : job.signal);
  reporter.error(error);
  void end(interruption?.exitCode ?? exitCodeOfError(error, exitCodes));
}

async function end(exitCode: number): Promise<void> {
  if (ended) return;
  ended = true;
  const writeError = await reporter.flush();
  if (writeError) reporter.note(`error: cannot write the result to standard output: ${messageOf(writeError)}`);
  process.exit(writeError && exitCode === EXIT.done ? exitCodes.failed : exitCode);
}
