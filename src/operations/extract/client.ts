// PostgreSQL's own client programs, of the backup's version, run as this user.
import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { decodePath, encodePath } from '../../common/paths.js';
import { type Conninfo, formatConninfo } from '../../postgres/client/conninfo.js';
import type { Programs } from '../../server/programs.js';

const SAID_CHARACTERS_MAX = 64 * 1024;
const PSQL_ARGUMENTS = [
  '--no-psqlrc',
  '--no-align',
  '--tuples-only',
  '--set=ON_ERROR_STOP=1',
  '--set=VERBOSITY=verbose',
];
/** Names arrive as the user types them. Those two encodings have no conversion. */
const IN_UTF8 = `SELECT pg_catalog.set_config('client_encoding', CASE WHEN e IN ('SQL_ASCII', 'MULE_INTERNAL') THEN e ELSE 'UTF8' END, false) AS encoding
  FROM pg_catalog.getdatabaseencoding() AS e \\gset\n`;

/** A client program has failed, and `message` is what it said. */
export class ClientFailure extends Error {
  /** Only psql gives it. */
  readonly sqlState: string | undefined;

  constructor(said: string) {
    const lines = said.split('\n').filter((line) => !/^(LOCATION: |LINE \d|\s*\^?$)/.test(line));
    super(
      lines
        .join(' ')
        .replace(/\b[0-9A-Z]{2}[0-9P]\w\w: /g, '')
        .replace(/\s+/g, ' ') || 'it gave no reason',
    );
    this.sqlState = /\b([0-9A-Z]{2}[0-9P]\w\w): /.exec(said)?.[1];
  }
}

/** One database, as its clients reach it. */
export class Client {
  readonly #programs: Programs;
  readonly #conninfo: string;
  readonly #env: NodeJS.ProcessEnv;
  readonly #signal: AbortSignal;

  constructor(programs: Programs, { password, ...others }: Conninfo, env: NodeJS.ProcessEnv, signal: AbortSignal) {
    this.#programs = programs;
    this.#conninfo = formatConninfo(others);
    // Every user sees a process's arguments.
    this.#env = { ...env, ...(password !== undefined && { PGPASSWORD: password }) };
    this.#signal = signal;
  }

  /** The one value that `sql` gives, which is JSON. */
  async ask<Value>(sql: string): Promise<Value> {
    return JSON.parse(decodePath(await buffer(this.script(sql))));
  }

  /** What psql prints for these statements. */
  script(sql: string): AsyncGenerator<Buffer> {
    return this.psql(['--quiet'], [encodePath(IN_UTF8 + sql)]);
  }

  psql(args: readonly string[], input: Iterable<Buffer> | AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    return this.run('psql', [...PSQL_ARGUMENTS, ...args], { input });
  }

  /** Its standard output. `onSaid` hears its standard error if it ends well. */
  async *run(
    program: string,
    args: readonly string[],
    {
      input = [],
      env,
      onSaid,
    }: { input?: Iterable<Buffer> | AsyncIterable<Buffer>; env?: NodeJS.ProcessEnv; onSaid?: (text: string) => void },
  ): AsyncGenerator<Buffer> {
    // Detached, so that a Ctrl-C reaches us alone and is not taken for the program's failure.
    const child = spawn(join(this.#programs.dir, program), [...args, '--no-password', `--dbname=${this.#conninfo}`], {
      env: { ...this.#env, ...env },
      signal: this.#signal,
      detached: true,
    });
    let said = '';
    const hear = (text: string): void => {
      said = (said + text).slice(-SAID_CHARACTERS_MAX);
    };
    child.stderr.setEncoding('utf8').on('data', hear);
    child.on('error', ({ message }) => hear(message));
    const ended = new Promise((done) => child.on('close', done));
    let inputFailure: unknown;
    async function* watched(): AsyncGenerator<Buffer> {
      try {
        for await (const piece of input) yield piece;
      } catch (error) {
        // A pipe that broke says less than the program that closed it.
        if (child.stdin.writable) inputFailure = error;
        throw error;
      }
    }
    const fed = pipeline(Readable.from(watched()), child.stdin).catch(() => {});
    try {
      yield* child.stdout;
      const [code] = await Promise.all([ended, fed]);
      this.#signal.throwIfAborted();
      if (inputFailure) throw inputFailure;
      if (code !== 0) throw new ClientFailure(said);
      onSaid?.(said);
    } finally {
      child.kill();
      await ended;
    }
  }
}
