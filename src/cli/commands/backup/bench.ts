import type { benchReads } from '../../../index.js';
import type { Command } from '../../command.js';
import { formatBytes, formatCount, formatExactBytes, formatReads, formatTable } from '../../output/format.js';

export const benchCommand: Command = {
  name: 'bench',
  summary: 'compare direct and buffered reads on a directory',
  description:
    'Compare direct and buffered reads of a sample of DIR, across read sizes and reader counts; --read-size and ' +
    '--readers each fix one of the two. It writes nothing and drops nothing from the page cache, but it reads at ' +
    'full speed, and its buffered rows add their sample to the cache.',
  arguments: [{ name: 'DIR', help: 'a directory with some hundreds of MiB, such as a data directory' }],
  options: ['readSize', 'readers', 'maxBytes'],
  examples: ['bench /pg/data', 'bench /pg/data --read-size 8MiB --max-bytes 1GiB --json'],
  async run([dir = ''], { readSize, readers, maxBytes }, job) {
    const { benchReads } = await import('../../../index.js');
    const only = (value: number | undefined): number[] | undefined => (value === undefined ? undefined : [value]);
    const result = await benchReads({ ...job, dir, readSizes: only(readSize), readers: only(readers), maxBytes });
    return { result, lines: describeBench(result), warnings: result.warnings };
  },
};

function describeBench(result: Awaited<ReturnType<typeof benchReads>>): string[] {
  const { dir, files, bytesTotal, bytesSampled, bytesCached, plan } = result;
  const rows = result.rows.map(({ cachedShare, cacheGainedBytes: gained, ...row }) => [
    row.mode === row.io ? row.io : `${row.io} (${row.mode})`,
    formatExactBytes(row.readSize),
    `${row.readers}`,
    `${formatBytes(row.bytesPerSecond)}/s`,
    row.cpuSecondsPerGiB.toFixed(2),
    cachedShare === null ? '?' : `${Math.round(cachedShare * 100)}%`,
    gained === null ? '?' : `${gained > 0 ? '+' : ''}${formatBytes(gained)}`,
  ]);
  const header = ['READS', 'SIZE', 'READERS', 'THROUGHPUT', 'CPU s/GiB', 'WAS CACHED', 'CACHE CHANGE'];
  const cached = bytesCached === null ? 'an unknown part' : formatBytes(bytesCached);
  return [
    `${dir}: ${formatBytes(bytesTotal)} in ${formatCount(files, 'file')}`,
    `Sampled ${formatBytes(bytesSampled)}, of which ${cached} was already cached`,
    '',
    ...formatTable([header, ...rows], [1, 2, 3, 4, 5, 6]),
    '',
    ...(bytesCached ? ['Buffered reads of cached data measure memory, not the disk.'] : []),
    `Planned for a backup: ${formatReads(plan)}`,
  ];
}
