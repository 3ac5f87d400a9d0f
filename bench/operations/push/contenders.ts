import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { CLI_PATH } from '../../../scripts/checkout.js';
import { SUPERUSER } from '../../../test/support/servers/data-directory.js';
import { homeVariables } from '../../../test/support/servers/environment.js';
import type { PostgresServer, Settings } from '../../../test/support/servers/postgres-server.js';
import { successOf } from '../../../test/support/servers/processes.js';
import { SERVER_OWNER } from '../../../test/support/servers/scratch.js';
import { postgresProgram } from '../../../test/support/servers/tools.js';
import { type Command, measureCommand } from '../../support/process-tree.js';
import type { Store } from '../../support/stores.js';

export const OURS = 'direct-backup';
export const BASELINE = 'pgbackrest';
/** The names of its other settings begin with this. */
export const WAL_G = 'wal-g';

/** Where one contender makes one backup and restores it. */
export interface Arena {
  server: PostgresServer;
  store: Store;
  /** Private to this trial, and writable by the server's owner. */
  workDir: string;
}

export interface Contender {
  name: string;
  label: string;
  /** What it needs on PATH; installed from Debian if missing. */
  programs: string[];
  /** A program that cannot be installed for it. Without that, it is left out. */
  onlyIfOnPath?: string;
  directoryOnly?: boolean;
  version?(): Promise<string>;
  serverSettings?(workDir: string): Settings;
  /** Set-up that a user does once; not measured. */
  prepare?(arena: Arena): Promise<void>;
  push(arena: Arena): Command;
  restore(arena: Arena, dir: string): Command;
  /** What the restored cluster needs before it can start; not measured. */
  prepareRecovery?(arena: Arena, dir: string): Promise<Settings>;
}

const CORES = availableParallelism();
const PGBACKREST_CONFIG = 'pgbackrest.conf';
const WAL_G_CONFIG = 'wal-g.json';
const WAL_G_DIRECT_IO = { WALG_DIRECT_IO: 'true', WALG_DIRECT_IO_BLOCK_COUNT: '256' };

export const BASELINE_CONTENDER = pgBackRest(BASELINE, 'pgBackRest zst 1', ['compress-type=zst', 'compress-level=1']);

export const OUR_CONTENDER = directBackup(OURS, 'direct-backup', []);
const BUFFERED_CONTENDER = directBackup('direct-backup-buffered', 'direct-backup, buffered', ['--io', 'buffered']);
/** Only in the suites about pacing. */
export const UNPACED_CONTENDER = directBackup('direct-backup-unpaced', 'direct-backup, --pace off', ['--pace', 'off']);

export const WAL_G_CONTENDER = walG('', 'WAL-G', {});

export const CONTENDERS: Contender[] = [
  OUR_CONTENDER,
  BUFFERED_CONTENDER,
  BASELINE_CONTENDER,
  pgBackRest('pgbackrest-lz4', 'pgBackRest lz4', ['compress-type=lz4']),
  pgBaseBackup(),
  WAL_G_CONTENDER,
  walG('-fastest', 'WAL-G zstd fastest', { WALG_ZSTD_LEVEL: 'fastest' }),
  walG('-fastest-direct', 'WAL-G zstd fastest, direct', { WALG_ZSTD_LEVEL: 'fastest', ...WAL_G_DIRECT_IO }),
  walG('-better-direct', 'WAL-G zstd better, direct', { WALG_ZSTD_LEVEL: 'better', ...WAL_G_DIRECT_IO }),
  walG('-lz4-direct', 'WAL-G lz4, direct', { WALG_COMPRESSION_METHOD: 'lz4', ...WAL_G_DIRECT_IO }),
];

export function directBackupCommand(place: Omit<Arena, 'server'>, args: string[]): Command {
  return {
    program: process.execPath,
    args: [CLI_PATH, ...args, '--repo', place.store.url, '--quiet'],
    env: directBackupEnvironment(place),
  };
}

export function directBackupEnvironment({ store, workDir }: Omit<Arena, 'server'>): NodeJS.ProcessEnv {
  return {
    ...homeVariables(workDir),
    PGUSER: SUPERUSER,
    AWS_CA_BUNDLE: store.bucket?.caFile,
    NODE_EXTRA_CA_CERTS: undefined,
  };
}

/** Returns the path of a new key file in `dir`. */
export async function makeKeyFile(dir: string): Promise<string> {
  const path = join(dir, 'key');
  await writeFile(path, randomBytes(32).toString('hex'), { mode: 0o600 });
  return path;
}

function directBackup(name: string, label: string, args: string[]): Contender {
  return {
    name,
    label,
    programs: [],
    push: (arena) => directBackupCommand(arena, ['push', arena.server.dir, '--full', ...args]),
    // The others leave replay to the server too.
    restore: (arena, dir) => directBackupCommand(arena, ['restore', dir, '--no-recover', ...args]),
  };
}

function pgBackRest(name: string, label: string, compression: string[]): Contender {
  const command = ({ workDir }: Arena, args: string[]): Command => ({
    program: 'pgbackrest',
    args: [...pgBackRestOptions(workDir), ...args],
    // The server's archive_command writes to the same repository, so both must run as one user.
    user: SERVER_OWNER,
  });
  return {
    name,
    label,
    programs: ['pgbackrest'],
    version: () => printedBy('pgbackrest', ['version']),
    // It takes no hot backup without an archive. The server runs the archiver, whose CPU time is therefore not counted.
    serverSettings: (workDir) => ({
      archive_mode: 'on',
      archive_command: `${pgBackRestForServer(workDir, [])} archive-push %p`,
    }),
    async prepare(arena) {
      const { server, store, workDir } = arena;
      const lines = [
        '[global]',
        ...compression,
        `process-max=${CORES}`,
        'repo1-bundle=y',
        'start-fast=y',
        ...pgBackRestRepository(store),
        `lock-path=${workDir}`,
        'log-level-file=off',
        '[bench]',
        `pg1-path=${server.dir}`,
        `pg1-socket-path=${server.socketDir}`,
        `pg1-port=${server.port}`,
        `pg1-user=${server.user}`,
      ];
      await writeFile(join(workDir, PGBACKREST_CONFIG), `${lines.join('\n')}\n`);
      await measureCommand(command(arena, ['stanza-create']));
    },
    push: (arena) => command(arena, ['backup', '--type=full']),
    restore: (arena, dir) => command(arena, ['restore', `--pg1-path=${dir}`]),
  };
}

/** The start of an archive_command or a restore_command, for the configuration that `prepare` writes. */
export function pgBackRestForServer(workDir: string, options: string[]): string {
  return ['pgbackrest', ...[...pgBackRestOptions(workDir), ...options].map(quoteForArchiveCommand)].join(' ');
}

function pgBackRestOptions(workDir: string): string[] {
  return [`--config=${join(workDir, PGBACKREST_CONFIG)}`, '--stanza=bench'];
}

function pgBackRestRepository({ url, bucket }: Store): string[] {
  if (!bucket) return [`repo1-path=${url}`];
  const { hostname, port } = new URL(bucket.endpoint);
  return [
    'repo1-type=s3',
    `repo1-path=/${bucket.prefix}`,
    `repo1-s3-bucket=${bucket.bucket}`,
    `repo1-s3-endpoint=${hostname}`,
    `repo1-storage-port=${port}`,
    `repo1-storage-ca-file=${bucket.caFile}`,
    'repo1-s3-uri-style=path',
    `repo1-s3-region=${bucket.region}`,
    `repo1-s3-key=${bucket.accessKeyId}`,
    `repo1-s3-key-secret=${bucket.secretAccessKey}`,
  ];
}

function pgBaseBackup(): Contender {
  return {
    name: 'pg_basebackup',
    label: 'pg_basebackup zstd 1',
    programs: ['zstd'],
    directoryOnly: true,
    push: ({ server, store }) => ({
      program: postgresProgram(server.version, 'pg_basebackup'),
      args: [
        `--dbname=${server.conninfo}`,
        `--pgdata=${store.url}`,
        '--format=tar',
        // On the server, so that only compressed bytes cross the socket.
        `--compress=server-zstd:level=1,workers=${CORES}`,
        // Streamed WAL would be stored uncompressed.
        '--wal-method=fetch',
        '--checkpoint=fast',
      ],
      user: SERVER_OWNER,
      servedBy: Number.parseInt(readFileSync(join(server.dir, 'postmaster.pid'), 'utf8'), 10),
    }),
    restore: ({ store }, dir) => ({
      program: 'bash',
      args: [
        ...['-o', 'pipefail', '-c', 'zstd -dc "$1" | tar -x -C "$2" && sync --file-system "$2"'],
        ...['restore', join(store.url, 'base.tar.zst'), dir],
      ],
      user: SERVER_OWNER,
    }),
  };
}

/** The start of an archive_command or a restore_command, for the configuration that `prepare` writes. */
export function walGForServer(workDir: string): string {
  return `wal-g --config ${quoteForArchiveCommand(join(workDir, WAL_G_CONFIG))}`;
}

function walG(nameSuffix: string, label: string, settings: Record<string, string>): Contender {
  const configFile = (workDir: string): string => join(workDir, WAL_G_CONFIG);
  const command = ({ workDir }: Arena, args: string[]): Command => ({
    program: 'wal-g',
    args: ['--config', configFile(workDir), ...args],
    env: { HOME: workDir },
    user: SERVER_OWNER,
  });
  return {
    name: WAL_G + nameSuffix,
    label,
    programs: [],
    onlyIfOnPath: 'wal-g',
    version: async () => `WAL-G ${/v?\d+\.\d+\S*/.exec(await printedBy('wal-g', ['--version']))?.[0] ?? 'unversioned'}`,
    serverSettings: (workDir) => ({ archive_mode: 'on', archive_command: `${walGForServer(workDir)} wal-push %p` }),
    async prepare({ server, store, workDir }) {
      const config = {
        ...walGRepository(store),
        WALG_COMPRESSION_METHOD: 'zstd',
        WALG_UPLOAD_DISK_CONCURRENCY: String(CORES),
        PGHOST: server.socketDir,
        PGPORT: String(server.port),
        PGUSER: server.user,
        PGDATABASE: 'postgres',
        ...settings,
      };
      await writeFile(configFile(workDir), JSON.stringify(config));
    },
    push: (arena) => command(arena, ['backup-push', arena.server.dir, '--full']),
    restore: (arena, dir) => command(arena, ['backup-fetch', dir, 'LATEST']),
    async prepareRecovery({ workDir }, dir) {
      await measureCommand({ program: 'touch', args: [join(dir, 'recovery.signal')], user: SERVER_OWNER });
      return { restore_command: `${walGForServer(workDir)} wal-fetch %f %p` };
    },
  };
}

function walGRepository({ url, bucket }: Store): Record<string, string | undefined> {
  if (!bucket) return { WALG_FILE_PREFIX: url };
  return {
    WALG_S3_PREFIX: `s3://${bucket.bucket}/${bucket.prefix}`,
    WALG_S3_CA_CERT_FILE: bucket.caFile,
    AWS_ENDPOINT: bucket.endpoint,
    AWS_S3_FORCE_PATH_STYLE: 'true',
    AWS_REGION: bucket.region,
    AWS_ACCESS_KEY_ID: bucket.accessKeyId,
    AWS_SECRET_ACCESS_KEY: bucket.secretAccessKey,
  };
}

async function printedBy(program: string, args: string[]): Promise<string> {
  return (await successOf(spawn(program, args))).stdout.trim();
}

export function quoteForArchiveCommand(text: string): string {
  return `'${text.replaceAll("'", "'\\''").replaceAll('%', '%%')}'`;
}
