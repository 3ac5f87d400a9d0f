import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { WalStream } from '../../src/archive/stream/stream.js';
import { runJob } from '../../src/job/job.js';
import { Repositories } from '../../src/mirrors/first-answer.js';
import type { KeyOptions } from '../../src/repository/input.js';
import { storePieces } from '../archive/pieces.js';
import type { Cluster } from '../support/cluster.js';

type Options = Parameters<typeof storePieces>[4] & KeyOptions & { shortBytes?: number; isEmpty?: boolean };

/** Stores what `cluster` has written of its current segment, in three pieces, and returns their paths in order. */
export async function streamNow(cluster: Cluster, repo: string, options: Options = {}) {
  const [{ file_name: name, file_offset: offset }] = await cluster.sql(
    'SELECT * FROM pg_walfile_name_offset(pg_current_wal_flush_lsn())',
  );
  const content = await readFile(join(cluster.dir, 'pg_wal', name));
  const end = offset - (options.shortBytes ?? 0);
  const ends = options.isEmpty ? [0] : [Math.floor(end / 3), Math.floor(end / 2), end];
  const prefix = await withStream(cluster, repo, options, async (stream) => {
    await storePieces(stream, name, content, ends, options);
    return stream.prefix;
  });
  const folder = join(repo, prefix, name);
  const names = await readdir(folder);
  const paths = ends.map((at) =>
    join(
      folder,
      names.find((one) => one.includes(`-${at}.`)),
    ),
  );
  return { name: name as string, folder, paths };
}

/** The repository has a backup of one source. */
function withStream<T>(cluster: Cluster, repo: string, keys: KeyOptions, use: (stream: WalStream) => Promise<T>) {
  return runJob({}, async (job) => {
    const repositories = await Repositories.open(job, repo, keys);
    await repositories.contact();
    const [{ source }] = await repositories.at(0).listBackups();
    return use(new WalStream(repositories.at(0), source, cluster.version));
  });
}
