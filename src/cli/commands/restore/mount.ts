import type { MountedBackup } from '../../../index.js';
import type { Command } from '../../command.js';
import { ON_DEMAND_OPTIONS, SOURCE_OPTIONS } from '../../options/options.js';
import { formatBytes, formatCount } from '../../output/format.js';
import { widenThreadPool } from './serve.js';

export const mountCommand: Command = {
  name: 'mount',
  summary: "show a backup's files in a directory, read-only",
  description:
    "Show a backup's files through FUSE, as they were stored and to this user alone. Each page is fetched and " +
    'checked when it is first read. It stays until it is interrupted or unmounted. No WAL is replayed, so to query ' +
    'a cluster use serve.',
  arguments: [{ name: 'DIR', help: 'an empty or new directory' }],
  options: [...SOURCE_OPTIONS, 'backup', ...ON_DEMAND_OPTIONS],
  defaults: { backup: 'latest' },
  needsOptimiser: true,
  examples: ['mount /mnt/backup --repo s3://backups/main', 'mount /mnt/backup --backup 20261018T0230'],
  async run([dir = ''], settings, job, _note, _origins, announce) {
    widenThreadPool();
    const onReady = (mounted: MountedBackup): void => {
      const { id, files, bytesTotal } = mounted;
      const size = `${formatBytes(bytesTotal)} in ${formatCount(files, 'file')}`;
      announce({
        result: mounted,
        lines: [`Mounted backup ${id} on ${mounted.dir} (${size}). An interrupt unmounts it.`],
      });
    };
    const { mount } = await import('../../../index.js');
    const result = await mount({ ...settings, ...job, dir, onReady });
    const lines = [`Unmounted. It had fetched ${formatBytes(result.bytesFetched)}`];
    return { result, lines, warnings: result.warnings, isSummary: true };
  },
};
