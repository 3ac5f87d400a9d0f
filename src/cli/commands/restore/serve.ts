import type { ServedServer } from '../../../index.js';
import type { Command } from '../../command.js';
import { ON_DEMAND_OPTIONS, RECOVERY_OPTIONS, SOURCE_OPTIONS } from '../../options/options.js';
import { targetTime } from '../../options/time/parse-time.js';
import { printable, shellWord } from '../../output/escape.js';
import { formatBytes, formatDuration, formatTime } from '../../output/format.js';
import { toTablespaceMap } from './restore.js';

export const serveCommand: Command = {
  name: 'serve',
  summary: 'start PostgreSQL on a backup in seconds, whatever its size',
  description:
    'Start a server on a backup without waiting for its bytes: each page is fetched and checked when it is first ' +
    'read, through FUSE. It takes the targets of restore, prints how to connect, and stays until it is interrupted. ' +
    'The server is a sealed copy on a private socket, and is thrown away at the end. With --fill it runs with the ' +
    "original's configuration while the rest downloads, and leaves an ordinary cluster; after a crash, the same " +
    'command resumes with every commit.',
  arguments: [{ name: 'DIR', help: 'where to serve: an empty or new directory, or one whose --fill did not end' }],
  options: [
    ...SOURCE_OPTIONS,
    'backup',
    ...RECOVERY_OPTIONS,
    'fill',
    'port',
    'pgBin',
    'tablespaceMap',
    'walDir',
    'keepArchiving',
    ...ON_DEMAND_OPTIONS,
  ],
  needsOptimiser: true,
  examples: [
    "serve /pg/look --repo s3://backups/main --to-time '2026-10-18 14:05+00'",
    'serve /pg/look --before-xid 90412 --port 5544',
    'serve /pg/data --fill --keep-archiving',
  ],
  async run([dir = ''], { toTime: typedTime, ...settings }, job, note, { flags }, announce) {
    widenThreadPool();
    const tablespaceMap = toTablespaceMap(settings.tablespaceMap);
    const toTime = targetTime(typedTime, note);
    // One from a file or the environment is meant for the commands that have a cache.
    const maxCache = settings.fill && !('maxCache' in flags) ? undefined : settings.maxCache;
    const start = `pg_ctl -D ${shellWord(dir)} start`;
    const { serve } = await import('../../../index.js');
    const result = await serve({
      ...settings,
      ...job,
      dir,
      tablespaceMap,
      toTime,
      maxCache,
      onReady: (server) => announce({ result: server, lines: describeServer(server) }),
      onFilled: () => note(`the download has ended. When it suits, interrupt this command and run: ${start}`),
      onLog: (line) => process.stderr.write(`${printable(line)}\n`),
    });
    const lines = result.fill
      ? [`Stopped. ${result.dir} is an ordinary cluster; start it as the user who owns it:`, `  ${start}`]
      : [`Stopped, and removed the copy. It had fetched ${formatBytes(result.bytesFetched)}`];
    return { result, lines, warnings: result.warnings, isSummary: true };
  },
};

/** A mount's reads of local files go through Node's pool, whose four threads would be all the queue that the disk gets. */
export function widenThreadPool(): void {
  process.env.UV_THREADPOOL_SIZE ??= '32';
}

function describeServer(server: ServedServer): string[] {
  const { id, dir, host, port, user, reachesTime, timeline, fill, resumed, sealed, seconds } = server;
  const moment = `${formatTime(reachesTime)}, and went on from there on timeline ${timeline}`;
  const copy = sealed ? 'It is a sealed copy, with no archiving and no subscriptions. ' : '';
  return [
    `Serving backup ${id} in ${dir} after ${formatDuration(seconds)}`,
    `  ${resumed ? 'resumed, with all its commits; it was recovered' : 'recovered'} to ${moment}`,
    '',
    `  psql -h ${shellWord(host)} -p ${port}${user === null ? '' : ` -U ${shellWord(user)}`} -d postgres`,
    '',
    fill
      ? `${copy}The rest is downloading; the server runs only while this command does.`
      : `${copy}An interrupt stops it and removes it, with all that was written to it.`,
  ];
}
