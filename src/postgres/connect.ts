import { stat } from 'node:fs/promises';
import { homedir, userInfo } from 'node:os';
import { join } from 'node:path';
import { BackupError, hasCode, messageOf, toBackupError } from '../errors.js';
import { accountName } from '../io/accounts.js';
import { encodePath } from '../io/path-bytes.js';
import { type Conninfo, parseConninfo } from './conninfo.js';
import { type Login, passwordFromFile } from './password-file.js';
import { isAlive, type Postmaster } from './postmaster-pid.js';
import { Session } from './session.js';

const CONNECT_TIMEOUT_SECONDS = 10;
const DEFAULT_PORT = 5432;

// SQLSTATEs, and the code of our own error for a password that is asked for and not at hand.
const LOGIN_REFUSED = ['28000', '28P01', 'POSTGRES_CONNECTION'];
const DATABASE_REFUSED = ['3D000', '55000', '42501'];

export interface ConnectOptions {
  readonly dir: string;
  readonly postmaster: Postmaster;
  readonly dbname?: string | undefined;
  readonly signal: AbortSignal;
  readonly warn: (warning: string) => void;
}

/** Connects to the server that runs on `dir`. What the user has not said is taken from the directory. */
export async function connect(options: ConnectOptions): Promise<Session> {
  const settings = parseConninfo(options.dbname ?? '', process.env);
  const host = settings.hostaddr ?? settings.host ?? options.postmaster.host ?? 'localhost';
  const port = Number(settings.port ?? options.postmaster.port ?? DEFAULT_PORT);
  const { uid } = await stat(encodePath(options.dir));
  const owner = { uid, name: accountName('user', uid) };
  const users = settings.user ? [settings.user] : new Set([ownUserName(), owner.name, 'postgres']);
  const databases = settings.dbname ? [settings.dbname] : ['postgres', 'template1'];

  const failures: Failure[] = [];
  for (const user of users) {
    if (user === null) continue;
    for (const database of databases) {
      const login = { host, port, user, database };
      try {
        const session = await logIn(login, settings, options);
        if (database === 'template1' && !settings.dbname) {
          options.warn(
            'connected to template1, which blocks CREATE DATABASE during the backup; name another database with --dbname',
          );
        }
        return session;
      } catch (error) {
        if (options.signal.aborted) throw toBackupError(error, options.signal);
        if (error instanceof BackupError && !hasCode(error, ...LOGIN_REFUSED)) throw error;
        failures.push({ login, error });
        if (hasCode(error, ...LOGIN_REFUSED)) break;
        if (!hasCode(error, ...DATABASE_REFUSED)) throw unreachable({ login, error }, options);
      }
    }
  }
  throw refused(failures, owner, placeOf({ host, port }));
}

interface Failure {
  readonly login: Login;
  readonly error: unknown;
}

async function logIn(login: Login, settings: Conninfo, { signal, warn }: ConnectOptions): Promise<Session> {
  const password = async (): Promise<string> => {
    const file = settings.passfile ?? join(homeDirectory(), '.pgpass');
    const found =
      settings.password ?? (await passwordFromFile(file, { ...login, host: settings.host ?? login.host }, warn));
    if (found) return found;
    throw new BackupError('POSTGRES_CONNECTION', 'a password is required', {
      hint: 'put it in ~/.pgpass or PGPASSWORD',
    });
  };
  const choices = login.host.startsWith('/')
    ? [false as const]
    : await (await import('./tls-settings.js')).tlsChoices(settings, homeDirectory());
  let failure: unknown;
  for (const ssl of choices) {
    try {
      return await Session.open(
        {
          ...login,
          password,
          ssl,
          options: settings.options ?? '',
          application_name: settings.application_name ?? 'direct-backup',
          connectionTimeoutMillis: Number(settings.connect_timeout ?? CONNECT_TIMEOUT_SECONDS) * 1000,
        },
        signal,
      );
    } catch (error) {
      const lacksTls = messageOf(error).includes('does not support SSL');
      if (!lacksTls || failure === undefined) failure = error;
      // pg_hba.conf can admit a user only with TLS, or only without.
      if (!lacksTls && !hasCode(error, '28000')) break;
    }
  }
  throw failure;
}

function unreachable({ login, error }: Failure, { dir, postmaster }: ConnectOptions): BackupError {
  const isSilent = hasCode(error, 'ENOENT', 'ECONNREFUSED');
  if (isSilent && !isAlive(postmaster)) {
    return new BackupError(
      'CLUSTER_NOT_CLEAN',
      `${dir} has a postmaster.pid, but its process is gone and nothing answers at ${placeOf(login)}`,
      {
        hint: 'if the server crashed, start it so that it recovers; if it runs in a container, say how to reach it with --dbname',
        cause: error,
      },
    );
  }
  const why = isSilent ? 'nothing answers there' : messageOf(error);
  return new BackupError('POSTGRES_CONNECTION', `cannot connect to PostgreSQL at ${placeOf(login)}: ${why}`, {
    hint: hasCode(error, '57P03')
      ? 'wait until the server accepts connections; a standby needs hot_standby = on'
      : "check --dbname, PGHOST and PGPORT, and the server's log",
    cause: error,
  });
}

function refused(
  failures: readonly Failure[],
  owner: { uid: number; name: string | null },
  place: string,
): BackupError {
  const reasons = failures.map(({ login, error }) => `as ${login.user}: ${messageOf(error)}`);
  let hint =
    'name a role with --dbname "user=NAME" or PGUSER, put its password in ~/.pgpass or PGPASSWORD, and check pg_hba.conf';
  if (failures.some(({ error }) => hasCode(error, ...DATABASE_REFUSED))) {
    hint = 'name a database that this role may connect to with --dbname';
  } else if (process.getuid?.() !== owner.uid && reasons.some((reason) => /\bpeer\b/i.test(reason))) {
    hint = `run it as the cluster's owner: sudo -u ${owner.name ?? `'#${owner.uid}'`} direct-backup …`;
  }
  return new BackupError('POSTGRES_CONNECTION', `cannot log in to PostgreSQL at ${place} (${reasons.join('; ')})`, {
    hint,
    cause: failures.at(-1)?.error,
  });
}

function placeOf({ host, port }: Pick<Login, 'host' | 'port'>): string {
  return host.startsWith('/') ? `${host}/.s.PGSQL.${port}` : `${host} port ${port}`;
}

// In a container a user id often has neither a name nor a home, and Node throws when asked for them.
function ownUserName(): string | null {
  try {
    return userInfo().username;
  } catch {
    return null;
  }
}

function homeDirectory(): string {
  try {
    return homedir();
  } catch {
    return '/';
  }
}
