import { spawn } from 'node:child_process';
import { existsSync, realpathSync } from 'node:fs';
import { delimiter, dirname, isAbsolute, join, resolve } from 'node:path';
import { accountHome } from '../io/accounts.js';
import { unavailable } from './failure.js';
import type { Account } from './workspace.js';

export const AMCHECK_SINCE_VERSION = 14;
const OUTPUT_CHARACTERS_MAX = 64 * 1024;

/** The directory with the programs of this major version. */
export async function findPrograms(version: number, pgBin: string | undefined, signal: AbortSignal): Promise<string> {
  const usual = [
    ...(process.env.PATH ?? '').split(delimiter).filter(isAbsolute),
    `/usr/lib/postgresql/${version}/bin`,
    `/usr/pgsql-${version}/bin`,
  ];
  const needed = ['pg_controldata', ...(version >= AMCHECK_SINCE_VERSION ? ['pg_amcheck'] : [])];
  let why = `PostgreSQL ${version} is not ${pgBin === undefined ? 'on the PATH or in the usual places' : `in ${pgBin}`}`;
  for (const place of pgBin === undefined ? usual : [resolve(pgBin)]) {
    if (!existsSync(join(place, 'postgres'))) continue;
    const dir = dirname(realpathSync(join(place, 'postgres')));
    const { output } = await runProgram(join(dir, 'postgres'), ['--version'], { owner: null, signal });
    if (Number(/\(PostgreSQL\) (\d+)/.exec(output)?.[1]) !== version) continue;
    const missing = needed.find((name) => !existsSync(join(dir, name)));
    if (missing === undefined) return dir;
    why = `${dir} has no ${missing}`;
  }
  throw unavailable(
    why,
    `install the server and contrib of PostgreSQL ${version}, or name their directory with --pg-bin`,
  );
}

/** Ours, without anything that could point PostgreSQL's programs or wal-fetch elsewhere. */
export function environmentFor(owner: Account | null): NodeJS.ProcessEnv {
  const kept = Object.entries(process.env).filter(([name]) => !/^(PG|DIRECT_BACKUP_|XDG_|NOTIFY_SOCKET$)/.test(name));
  return { ...Object.fromEntries(kept), LC_ALL: 'C', ...(owner && { HOME: accountHome(owner.uid) ?? '/' }) };
}

interface Run {
  readonly owner: Account | null;
  readonly signal: AbortSignal;
  readonly input?: string;
  readonly env?: NodeJS.ProcessEnv;
}

/** Runs a program to its end, which an abort hastens. `output` is the start of both its streams. */
export async function runProgram(
  program: string,
  args: readonly string[],
  { owner, signal, input, env }: Run,
): Promise<{ ok: boolean; output: string }> {
  signal.throwIfAborted();
  // Detached, so that a Ctrl-C reaches us alone and is not taken for the program's failure.
  const how = { ...owner, cwd: '/', env: { ...environmentFor(owner), ...env }, signal, detached: true };
  const child = spawn(program, args, how);
  let output = '';
  const hear = (text: string): void => {
    if (output.length < OUTPUT_CHARACTERS_MAX) output += text;
  };
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8').on('data', hear);
  child.on('error', ({ message }) => hear(message));
  child.stdin.on('error', () => {}).end(input); // Its exit code says more than a broken pipe.
  const code = await new Promise((done) => child.on('close', done));
  signal.throwIfAborted();
  return { ok: code === 0, output };
}
