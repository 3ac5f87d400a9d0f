import type { Footprint, PushResult, RepositoryOutcome, Upkeep } from '../../../index.js';
import type { Command } from '../../command.js';
import { SOURCE_OPTIONS, THROTTLE_OPTIONS, TUNING_OPTIONS } from '../../options/options.js';
import { formatBytes, formatCount, formatDuration, formatReads, formatSome, formatTable } from '../../output/format.js';

const WAL_PLACES = {
  archive: 'in the archive',
  carried: 'carried in the backup',
  both: 'partly in the archive, partly carried in the backup',
} as const;

export const pushCommand: Command = {
  name: 'push',
  summary: 'back up a cluster or a plain directory',
  description:
    'Back up a running primary, a standby, a stopped cluster or a plain directory. A running server is found from ' +
    'its data directory. If it archives to this repository, push waits until the WAL that the backup needs is ' +
    'there; otherwise the backup carries that WAL. The first push creates the repository, inside a bucket or ' +
    'parent directory that exists. Later ones store only the pages that changed, and resume an interrupted one.',
  arguments: [{ name: 'DIR', help: 'the data directory, or any other directory' }],
  options: [
    ...SOURCE_OPTIONS,
    'dbname',
    'checkpoint',
    'compressLevel',
    'full',
    'changes',
    'maxPackAge',
    'ifRole',
    'standbyWait',
    ...TUNING_OPTIONS,
    ...THROTTLE_OPTIONS,
    'lockWait',
  ],
  examples: [
    'push /pg/data --repo s3://backups/main',
    'push /pg/data --repo /mnt/backups --repo s3://off-site/main',
    'push /pg/data --repo /mnt/backups --checkpoint spread --if-role standby',
    "push /pg/data --repo 's3://backups/main?endpoint=https://minio.example:9000'",
  ],
  async run([dir = ''], { repo, ...settings }, job, _note, origins) {
    const unsaved: string[] = [];
    const warn = (warning: string): void => void unsaved.push(warning);
    const ofServer = await (await import('../../config/server-config-files.js')).serverConfigFiles(dir, warn);
    const saved = origins.files.length + ofServer.length > 0 && {
      configFiles: (await import('../../config/saved-copies.js')).savedCopies(origins, ofServer, warn),
    };
    const { push } = await import('../../../index.js');
    const pushed = await push({ ...settings, ...job, ...saved, dir, repos: repo });
    const result = 'skipped' in pushed ? pushed : { ...pushed, warnings: [...pushed.warnings, ...unsaved] };
    if ('skipped' in result) {
      const found = result.role === 'stopped' ? 'no server is running there' : `its server is a ${result.role}`;
      const asked = settings.ifRole === 'prefer-standby' ? '' : `, and --if-role asks for a ${settings.ifRole}`;
      const lines = [`Skipped ${dir}: ${result.reason ?? found + asked}`];
      return { result, lines, warnings: result.warnings, isSummary: true };
    }
    const lines = [...describeBackup(result), ...describeDamage(result)];
    const failures = result.repos.flatMap((one) =>
      one.ok ? [] : [{ ...one.error, message: `${one.url} did not get this backup: ${one.error.message}` }],
    );
    return {
      result,
      lines,
      warnings: result.warnings,
      isSummary: true,
      damaged: result.damagedPages.length > 0,
      failures,
    };
  },
};

function describeBackup(result: PushResult): string[] {
  const { postgres, io, bytesTotal, bytesStored } = result;
  const what = postgres ? `PostgreSQL ${postgres.version}, ${postgres.role}` : 'directory';
  const share = bytesTotal > bytesStored ? ` (${((bytesStored / bytesTotal) * 100).toFixed(1)}%)` : '';
  const facts = formatTable([
    ['source', `${result.source} (${what})`],
    ['size', `${formatBytes(bytesTotal)} in ${formatCount(result.files, 'file')}`],
    ['stored', `${formatBytes(bytesStored)}${share}`],
    ...describeReuse(result),
    ...(result.wal ? [['WAL', WAL_PLACES[result.wal]]] : []),
    ...(result.walFilesFilled > 0 ? [['filled in', formatCount(result.walFilesFilled, 'missed WAL file')]] : []),
    ['encrypted', describeEncryption(result)],
    ['reads', `${io.mode}, ${formatReads(io)}`],
    ...describeFootprint(result.footprint),
    ...result.repos.map((one) => ['repository', result.repos.length > 1 ? describeRepository(one) : one.url]),
  ]);
  return [`Backup ${result.id} (${result.kind}) took ${formatDuration(result.seconds)}`, ...facts.map((f) => `  ${f}`)];
}

function describeEncryption({ repos }: PushResult): string {
  const stored = repos.filter((one) => one.ok);
  const plain = stored.filter(({ encrypted }) => !encrypted);
  if (plain.length === 0) return 'yes';
  return plain.length === stored.length ? 'no' : `not in ${plain.map(({ url }) => url).join(', ')}`;
}

function describeFootprint(footprint: Footprint): string[][] {
  const { cacheBytesBefore: before, cacheBytesAfter: after, kswapdPagesScanned: scanned } = footprint;
  const { cpuSeconds, peakMemoryBytes, secondsYielded, secondsWaitingForLock } = footprint;
  const own = [
    `${formatDuration(cpuSeconds)} of CPU`,
    `${formatBytes(peakMemoryBytes)} of memory at most`,
    `yielded for ${formatDuration(secondsYielded)}`,
    ...(secondsWaitingForLock > 0 ? [`waited ${formatDuration(secondsWaitingForLock)} for its turn`] : []),
  ];
  const host = [
    ...(before === null || after === null
      ? []
      : [`cache ${formatBytes(before)} before and ${formatBytes(after)} after`]),
    ...(scanned === null ? [] : [`kswapd scanned ${formatCount(scanned, 'page')}`]),
  ];
  const describeWait = (wait: Footprint['clientWait'], what: string): string[] => {
    const earlier = wait?.msBefore == null ? '' : `, against ${wait.msBefore} ms before`;
    return wait ? [`${what} ${wait.msDuring} ms on average${earlier}`] : [];
  };
  const queries = [
    ...describeWait(footprint.clientWait, 'their wait for a CPU was'),
    ...describeWait(footprint.diskWait, 'a request to their disk took'),
  ].map((text, line) => [line === 0 ? 'queries' : '', text]);
  return [['footprint', own.join(', ')], ...queries, ...(host.length > 0 ? [['whole host', host.join(', ')]] : [])];
}

function describeRepository(outcome: RepositoryOutcome): string {
  return `${outcome.url}: ${outcome.ok ? `${outcome.kind}, ${formatBytes(outcome.bytesStored)}` : 'FAILED'}`;
}

function describeReuse({ changes, bytesRead, bytesReread, compaction, healing, bytesResumed }: PushResult): string[][] {
  const upkeep = (label: string, { spans, bytesStored }: Upkeep): string[][] =>
    spans > 0 ? [[label, `${formatBytes(bytesStored)} of what was stored, in ${formatCount(spans, 'span')}`]] : [];
  return [
    ...(changes ? [['changes', `by ${changes.method}, reading ${formatBytes(bytesRead)}: ${changes.reason}`]] : []),
    ...(bytesReread > 0 ? [['rechecked', `${formatBytes(bytesReread)} of unchanged data`]] : []),
    ...upkeep('compaction', compaction),
    ...upkeep('healing', healing),
    ...(bytesResumed > 0 ? [['resumed', `${formatBytes(bytesResumed)} from an interrupted push`]] : []),
  ];
}

function describeDamage({ damagedPages }: PushResult): string[] {
  if (damagedPages.length === 0) return [];
  return [
    '',
    'These pages of the cluster fail their checksums. The backup holds them as they are:',
    ...damagedPages.map(({ path, count, blocks }) => `  ${path}: block ${formatSome(blocks, count)}`),
    'Keep your older backups, and check the disk and the kernel log (dmesg).',
  ];
}
