import { access, constants, readFile, stat } from 'node:fs/promises';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { BackupError, hasCode, messageOf, toBackupError } from '../../common/errors.js';
import { encodePath } from '../../common/paths.js';
import { accountName, ownHome } from '../../linux/accounts.js';
import { APPLICATION_NAME } from '../config/standby-names.js';
import { isAlive, type Postmaster, visiblePid } from '../postmaster-pid.js';
import { type Conninfo, parseConninfo } from './conninfo.js';
import { PoolerError, Session } from './session.js';

const CONNECT_TIMEOUT_SECONDS = 10;

// SQLSTATEs, and the code of our own error for a password that is asked for and not at hand.
const LOGIN_REFUSED = ['28000', '28P01', 'POSTGRES_CONNECTION'];
const DATABASE_REFUSED = ['3D000', '55000', '42501'];

const PASSWORD_LINE = /^((?:[^:\\]|\\.)*):((?:[^:\\]|\\.)*):((?:[^:\\]|\\.)*):((?:[^:\\]|\\.)*):((?:[^:\\]|\\.)*)/;
const GROUP_AND_WORLD_BITS = 0o077;
const WORLD_READ_BIT = 0o004;

export interface ConnectOptions {
  readonly dir: string;
  readonly postmaster: Postmaster;
  readonly dbname?: string | undefined;
  /** The database that `dbname` names is meant for something else, and may be gone. */
  readonly inAnyDatabase?: boolean;
  readonly signal: AbortSignal;
  readonly warn: (warning: string) => void;
}

/** Connects to the server that runs on `dir`. What the user has not said is taken from the directory. */
export async function connect(options: ConnectOptions): Promise<Session> {
  const { dbname, ...others } = parseConninfo(options.dbname ?? '', process.env);
  const settings = dbname === undefined || options.inAnyDatabase ? others : { ...others, dbname };
  const { dir, postmaster } = options;
  // Whatever the user has said: without these, nothing shows that the server which answers is this directory's.
  if (postmaster.pid === null || postmaster.port === null) {
    throw new BackupError('CLUSTER_NOT_CLEAN', `${dir}/postmaster.pid does not name a server's process and port`, {
      hint: 'if the server is starting, try again; if it crashed, make sure that none of its processes is left, remove that file and start it',
    });
  }
  const host = settings.hostaddr ?? settings.host ?? postmaster.host;
  if (host === null) {
    throw new BackupError(
      isAlive(postmaster) ? 'POSTGRES_CONNECTION' : 'CLUSTER_NOT_CLEAN',
      `${dir}/postmaster.pid names no socket directory or address at which to reach the server`,
      { hint: 'start the server, or wait until it has started; if it has, say how to reach it with --dbname' },
    );
  }
  const place = { host, port: Number(settings.port ?? postmaster.port) };
  try {
    return await connectAt(place, settings, options);
  } catch (error) {
    if (!(error instanceof PoolerError)) throw error;
    return bypassPooler(place, settings, options);
  }
}

/** A pooler keeps the server's session when ours ends, and with it a backup in progress and its temporary slot. */
async function bypassPooler(pooler: Place, settings: Conninfo, options: ConnectOptions): Promise<Session> {
  const { host, port } = options.postmaster;
  const what = `${placeOf(pooler)} is a connection pooler`;
  const refusal = (why: string, cause?: unknown): BackupError =>
    new BackupError('POSTGRES_CONNECTION', `${what}, and a backup needs a session of its own; ${why}`, {
      hint: "name the server's own host and port with --dbname, or with PGHOST and PGPORT",
      cause,
    });
  if (host === null || port === null) throw refusal('postmaster.pid names no other way to the server');
  const session = await connectAt({ host, port }, settings, options).catch((error: unknown) => {
    throw options.signal.aborted ? error : refusal(messageOf(error), error);
  });
  options.warn(`${what}, so the server was reached at ${placeOf({ host, port })} instead`);
  return session;
}

async function connectAt({ host, port }: Place, settings: Conninfo, options: ConnectOptions): Promise<Session> {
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
        if (error instanceof PoolerError) throw error;
        if (error instanceof BackupError && !hasCode(error, ...LOGIN_REFUSED)) throw error;
        failures.push({ login, error });
        if (hasCode(error, ...LOGIN_REFUSED)) break;
        if (!hasCode(error, ...DATABASE_REFUSED)) throw unreachable({ login, error }, options);
      }
    }
  }
  throw refused(failures, owner, placeOf({ host, port }));
}

type Place = Pick<Login, 'host' | 'port'>;

interface Failure {
  readonly login: Login;
  readonly error: unknown;
}

async function logIn(login: Login, settings: Conninfo, { signal, warn }: ConnectOptions): Promise<Session> {
  const home = ownHome() ?? '/';
  const password = async (): Promise<string> => {
    const file = settings.passfile ?? join(home, '.pgpass');
    const found =
      settings.password ?? (await passwordFromFile(file, { ...login, host: settings.host ?? login.host }, warn));
    if (found) return found;
    throw new BackupError('POSTGRES_CONNECTION', 'a password is required', {
      hint: 'put it in ~/.pgpass or PGPASSWORD',
    });
  };
  const choices = login.host.startsWith('/')
    ? [false as const]
    : await (await import('./tls-settings.js')).tlsChoices(settings, home);
  let failure: unknown;
  for (const ssl of choices) {
    try {
      return await Session.open(
        {
          ...login,
          password,
          ssl,
          options: settings.options ?? '',
          application_name: settings.application_name ?? APPLICATION_NAME,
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
  if (isSilent && !visiblePid(postmaster)) {
    const message = `${dir} has a postmaster.pid, but its process is gone or in another container, and nothing answers at ${placeOf(login)}`;
    return new BackupError('CLUSTER_NOT_CLEAN', message, {
      hint: 'if the server crashed, start it so that it recovers; if it runs in a container, say how to reach it with --dbname',
      cause: error,
    });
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

function placeOf({ host, port }: Place): string {
  return host.startsWith('/') ? `${host}/.s.PGSQL.${port}` : `${host} port ${port}`;
}

// In a container a user id often has no name, and Node throws when asked for it.
function ownUserName(): string | null {
  try {
    return userInfo().username;
  } catch {
    return null;
  }
}

interface Login {
  /** A host name, an address or a socket directory. */
  readonly host: string;
  readonly port: number;
  readonly database: string;
  readonly user: string;
}

/**
 * Looks a login up in a .pgpass file. Like libpq, it passes over a file that is unreadable or open to others. The
 * exception is a mounted secret, which is root's and read-only: this user can read it only because it is open.
 */
async function passwordFromFile(path: string, login: Login, warn: (warning: string) => void): Promise<string | null> {
  const stats = await stat(path).catch(() => null);
  if (!stats?.isFile()) return null;
  const isMounted =
    stats.uid === 0 &&
    (await access(path, constants.W_OK).then(
      () => false,
      () => true,
    ));
  if (!isMounted && stats.mode & GROUP_AND_WORLD_BITS) {
    warn(`the password file ${path} is ignored because others have access to it; run chmod 600 on it`);
    return null;
  }
  if (stats.mode & WORLD_READ_BIT)
    warn(`every user may read the password file ${path}; give it mode 0440 and this user's group`);
  return findPassword(await readFile(path, 'utf8').catch(() => ''), login);
}

export function findPassword(text: string, login: Login): string | null {
  const hosts = login.host.startsWith('/') ? [login.host, 'localhost'] : [login.host];
  const wanted = [hosts, [String(login.port)], [login.database], [login.user]];
  for (const line of text.split(/\r?\n/)) {
    const fields = line.startsWith('#') ? undefined : PASSWORD_LINE.exec(line)?.slice(1);
    if (fields && wanted.every((values, i) => fields[i] === '*' || values.includes(unescaped(fields[i])))) {
      return unescaped(fields[4]);
    }
  }
  return null;
}

function unescaped(field = ''): string {
  return field.replace(/\\(.)/g, '$1');
}
