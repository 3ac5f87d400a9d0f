import { spawn } from 'node:child_process';
import { existsSync, realpathSync } from 'node:fs';
import { delimiter, dirname, isAbsolute, join, resolve } from 'node:path';
import { accountHome, runAs } from '../linux/accounts.js';
import { factsOf } from '../postgres/versions.js';

const OUTPUT_CHARACTERS_MAX = 64 * 1024;

export interface Account {
  readonly uid: number;
  readonly gid: number;
}

/** An installation of PostgreSQL. */
export interface Programs {
  readonly dir: string;
  readonly version: number;
  readonly hasInPlaceTablespaces: boolean;
}

interface Wanted {
  readonly version: number;
  /** The only place to look. */
  readonly pgBin: string | undefined;
  /** Programs besides the server. */
  readonly others?: readonly string[];
  readonly signal: AbortSignal;
}

/** The programs of a major version, or why there are none. */
export async function findPrograms(wanted: Wanted): Promise<Programs | { why: string }> {
  const { version, pgBin, others = [], signal } = wanted;
  const usual = [
    ...(process.env.PATH ?? '').split(delimiter).filter(isAbsolute),
    `/usr/lib/postgresql/${version}/bin`,
    `/usr/pgsql-${version}/bin`,
  ];
  let why = `PostgreSQL ${version} is not ${pgBin === undefined ? 'on the PATH or in the usual places' : `in ${pgBin}`}`;
  for (const place of pgBin === undefined ? usual : [resolve(pgBin)]) {
    if (!existsSync(join(place, 'postgres'))) continue;
    const dir = dirname(realpathSync(join(place, 'postgres')));
    const { output } = await runProgram(join(dir, 'postgres'), ['--version'], { owner: null, signal });
    const [, major, minor = 0] = /\(PostgreSQL\) (\d+)(?:\.(\d+))?/.exec(output) ?? [];
    if (Number(major) !== version) continue;
    const missing = others.find((name) => !existsSync(join(dir, name)));
    if (missing === undefined)
      return { dir, version, hasInPlaceTablespaces: Number(minor) >= factsOf(version).inPlaceTablespacesSinceMinor };
    why = `${dir} has no ${missing}`;
  }
  return { why };
}

/** Ours, without anything that could point PostgreSQL's programs elsewhere. */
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
  path: string,
  words: readonly string[],
  { owner, signal, input, env }: Run,
): Promise<{ ok: boolean; output: string }> {
  signal.throwIfAborted();
  const { program, args, ids } = runAs(owner, path, words);
  // Detached, so that a Ctrl-C reaches us alone and is not taken for the program's failure.
  const child = spawn(program, args, {
    ...ids,
    cwd: '/',
    env: { ...environmentFor(owner), ...env },
    signal,
    detached: true,
  });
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
