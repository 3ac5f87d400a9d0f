import { createRequire } from 'node:module';
import { connect, Socket } from 'node:net';
import type * as Pg from 'pg';
import type { Client, ClientConfig } from 'pg';
import { untilAborted, within } from '../../common/async.js';
import { BackupError, type ErrorCode, hasCode, messageOf, toBackupError } from '../../common/errors.js';
import { ownBackends } from '../client-activity.js';

const KEEPALIVE_DELAY_MS = 30_000;
const CLOSE_TIMEOUT_MS = 3000;
const CANCEL_INTERVAL_MS = 100;
const CANCEL_REQUEST_CODE = 80877102;

// Start can wait minutes for a checkpoint, and then the connection idles for hours. Given at start-up, these outrank
// the role's settings before any statement runs.
const STARTUP_SETTINGS = [
  'statement_timeout=0',
  'lock_timeout=0',
  'idle_in_transaction_session_timeout=0',
  'default_transaction_read_only=off',
  'default_transaction_isolation=read\\ committed',
  'search_path=pg_catalog',
];

// Older servers lack the two timeouts. SQL_ASCII turns conversion off: paths are bytes, not text of the database.
const SESSION_SETTINGS = `
  SELECT set_config(name, value, false)
  FROM (VALUES ('idle_session_timeout', '0'), ('transaction_timeout', '0'), ('client_encoding', 'SQL_ASCII')) AS s (name, value)
  WHERE current_setting(name, true) IS NOT NULL`;

const EXPLANATIONS: readonly { sqlStates: string[]; code: ErrorCode; hint: string }[] = [
  { sqlStates: ['42501'], code: 'POSTGRES_PRIVILEGE', hint: 'grant that to the role, or connect as a superuser' },
  { sqlStates: ['53400', '55000'], code: 'POSTGRES_SETTING', hint: "check the server's settings and its log" },
];

type GreetedClient = Client & { processID: number; secretKey: number };

export type Row = Record<string, unknown>;

/** What answered is a connection pooler. Nothing was changed in the session that it lent. */
export class PoolerError extends Error {
  constructor() {
    super('a connection pooler answered');
  }
}

/** One dedicated connection. It never reconnects, because a backup and its temporary slot end with it. */
export class Session {
  /** @internal How it got in, for a replication connection beside it. */
  readonly login: ClientConfig;
  readonly #client: Client;
  readonly #socket = new Socket();
  readonly #socketClosed = new Promise<void>((resolve) => this.#socket.once('close', () => resolve()));
  readonly #lost = new AbortController();
  readonly #signal: AbortSignal;
  #queue: Promise<unknown> = Promise.resolve();
  #isQuerying = false;
  #closing: Promise<void> | undefined;

  /**
   * Rejects with the driver's own error, whose code tells the caller whether another login is worth a try.
   * @internal
   */
  static async open(config: ClientConfig, signal: AbortSignal): Promise<Session> {
    const pg = loadDriver();
    signal.throwIfAborted();
    const session = new Session(pg.Client, config, signal);
    try {
      await session.#unlessAborted(session.#client.connect());
      const { processID } = session.#client as GreetedClient;
      ownBackends.add(processID);
      void session.#socketClosed.then(() => ownBackends.delete(processID));
      // A pooler greets its clients with a process id of its own making, since they cancel their statements through it.
      const { pid } = await session.queryRow<{ pid: number }>('SELECT pg_catalog.pg_backend_pid() AS pid');
      if (pid !== processID) throw new PoolerError();
      await session.query(SESSION_SETTINGS);
      return session;
    } catch (error) {
      session.#socket.destroy();
      // PgBouncer refuses the start-up settings, unless it is told to ignore them.
      throw messageOf(error).startsWith('unsupported startup parameter') ? new PoolerError() : error;
    }
  }

  private constructor(Driver: typeof Client, config: ClientConfig, signal: AbortSignal) {
    this.login = config;
    this.#signal = signal;
    this.#client = new Driver({
      ...config,
      options: [config.options, ...STARTUP_SETTINGS.map((setting) => `-c ${setting}`)].join(' ').trim(),
      keepAlive: true,
      keepAliveInitialDelayMillis: KEEPALIVE_DELAY_MS,
      stream: () => this.#socket,
    });
    this.#client.on('error', (error) => this.#lose(error));
  }

  /** Aborted, with a BackupError as its reason, when the connection drops. */
  get lost(): AbortSignal {
    return this.#lost.signal;
  }

  /** Runs statements one at a time. An abort rejects at once; `close` then cancels the statement on the server. */
  query<T extends Row = Row>(sql: string, parameters: unknown[] = []): Promise<T[]> {
    const rows = this.#queue.then(() => this.#run<T>(sql, parameters));
    this.#queue = rows.catch(() => {});
    return this.#unlessAborted(rows);
  }

  async queryRow<T extends Row>(sql: string, parameters: unknown[] = []): Promise<T> {
    const [row] = await this.query<T>(sql, parameters);
    if (row) return row;
    throw new BackupError('POSTGRES_FAILED', `PostgreSQL returned no row for: ${sql}`, {
      hint: "look in the server's log",
    });
  }

  /** Resolves once the backend has exited, or after a few seconds if the server does not answer. Never throws. */
  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  async #run<T extends Row>(sql: string, parameters: unknown[]): Promise<T[]> {
    this.#signal.throwIfAborted();
    this.lost.throwIfAborted();
    if (this.#closing)
      throw new BackupError('ABORTED', 'the connection to PostgreSQL is closed', { hint: 'run it again' });
    this.#isQuerying = true;
    try {
      return (await this.#client.query<T>(sql, parameters)).rows;
    } catch (error) {
      // The severity is translated with lc_messages, so a fatal error is known by its class: 57P or 08.
      const sqlState = error instanceof Error && 'severity' in error && 'code' in error ? String(error.code) : null;
      if (sqlState === null || /^(57P|08)/.test(sqlState)) throw this.#lose(error);
      const known = EXPLANATIONS.find(({ sqlStates }) => hasCode(error, ...sqlStates));
      const serverHint =
        error instanceof Error && 'hint' in error && typeof error.hint === 'string' ? error.hint : null;
      throw new BackupError(known?.code ?? 'POSTGRES_FAILED', `PostgreSQL refused: ${messageOf(error)}`, {
        hint: serverHint ?? known?.hint ?? "look in the server's log",
        cause: error,
      });
    } finally {
      this.#isQuerying = false;
    }
  }

  #lose(cause: unknown): BackupError {
    const error = new BackupError('POSTGRES_CONNECTION', `lost the connection to PostgreSQL: ${messageOf(cause)}`, {
      hint: "a backup cannot outlive its connection; look in the server's log for the cause, then run it again",
      cause,
    });
    if (!this.#closing) this.#lost.abort(error);
    return error;
  }

  #unlessAborted<T>(work: Promise<T>): Promise<T> {
    return untilAborted(work, this.#signal).catch((error: unknown) => {
      throw this.#signal.aborted ? toBackupError(error, this.#signal) : error;
    });
  }

  async #close(): Promise<void> {
    const deadline = setTimeout(() => this.#socket.destroy(), CLOSE_TIMEOUT_MS);
    // A backend that waits for a checkpoint does not notice a closed socket, and would keep its slot for minutes.
    // A cancel that overtakes its statement is ignored, hence the repeats.
    while (this.#isQuerying && !this.#socket.destroyed) {
      const request = this.#requestCancel();
      await within(CANCEL_INTERVAL_MS, this.#queue);
      request.destroy();
    }
    if (!this.lost.aborted) this.#client.end().catch(() => {});
    // A backend leaves its socket open until it exits, which is after it has dropped its temporary slots.
    await this.#socketClosed;
    clearTimeout(deadline);
  }

  #requestCancel(): Socket {
    const { host, port, processID, secretKey } = this.#client as GreetedClient;
    const packet = Buffer.alloc(16);
    for (const [i, word] of [packet.length, CANCEL_REQUEST_CODE, processID, secretKey].entries()) {
      packet.writeInt32BE(word, i * 4);
    }
    const socket = host.startsWith('/') ? connect(`${host}/.s.PGSQL.${port}`) : connect(port, host);
    return socket.on('error', () => {}).end(packet);
  }
}

/**
 * Loads `pg` when it is first needed.
 * @internal Our declarations must not name its types, which users do not have.
 */
export function loadDriver(): typeof Pg {
  const load = (): typeof Pg => createRequire(import.meta.url)('pg');
  if ('navigator' in globalThis) return load();
  // Without a `navigator`, as on Node 20, pg makes a Response to see whether it runs on Cloudflare. That loads all of
  // fetch, which takes longer than pg itself.
  Object.assign(globalThis, { navigator: { userAgent: 'Node.js' } });
  try {
    return load();
  } finally {
    Reflect.deleteProperty(globalThis, 'navigator');
  }
}
