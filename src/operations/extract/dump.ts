// pg_dump on the recovered server.
import { createWriteStream } from 'node:fs';
import { chmod, mkdtemp, rename, rm, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import type { Writable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { fileError, hasCode, usageError } from '../../common/errors.js';
import { resolveExisting } from '../../common/paths.js';
import { syncDirectory } from '../../io/whole-file.js';
import type { Job } from '../../job/job.js';
import { quoteName } from '../../postgres/sql-names.js';
import { guardReserve } from '../scratch/prepare.js';
import type { Recovered } from './attempt.js';
import { EXTRACT, type Request } from './options.js';
import { nameOf, selectSchemas } from './selection.js';

type Run = (more: readonly string[]) => AsyncIterable<Buffer>;

/** Where a dump goes. It is checked, and a file's place is taken, before anything is fetched. */
export interface DumpOutput {
  /** Null for a stream. */
  readonly path: string | null;
  write(run: Run): Promise<void>;
}

export async function openOutput(job: Job, output: string | Writable): Promise<DumpOutput> {
  if (typeof output !== 'string') {
    if (!output?.writable)
      throw usageError('there is no open stream to extract to', 'pass a path or a Writable as `output`');
    const isOurs = output !== process.stdout;
    job.defer(() => isOurs && !output.writableEnded && output.destroy());
    return {
      path: null,
      write: (run) => pipeline(run([]), output, { signal: job.signal, end: isOurs }).catch(explainPipe),
    };
  }
  const existing = await stat(output).catch(() => null);
  if (existing?.isDirectory()) throw usageError(`--output ${output} is a directory`, 'give a new name inside it');
  if (existing && !existing.isFile())
    return {
      path: output,
      write: (run) => pipeline(run([]), createWriteStream(output), { signal: job.signal }).catch(explainPipe),
    };

  const { real: path } = await resolveExisting(resolve(output));
  const parent = dirname(path);
  const draftDir = await mkdtemp(join(parent, '.direct-backup-')).catch((error: unknown) =>
    Promise.reject(fileError(error, `write in ${parent}`)),
  );
  job.defer(() => rm(draftDir, { recursive: true, force: true }));
  guardReserve(job, EXTRACT, parent, 'choose a larger disk with --output');
  const draft = join(draftDir, basename(path));
  const write = async (run: Run): Promise<void> => {
    await buffer(run([`--file=${draft}`]));
    // pg_dump's directory format is private already.
    if ((await stat(draft)).isFile()) await chmod(draft, 0o600);
    await rename(draft, path);
    await syncDirectory(parent);
  };
  return { path, write };
}

function explainPipe(error: unknown): never {
  if (!hasCode(error, 'EPIPE')) throw error;
  throw EXTRACT.unavailable(
    'the program that reads the dump ended before the dump did',
    'see what it said, or use --output',
  );
}

export function dump(
  job: Job,
  recovered: Recovered,
  request: Request,
  output: DumpOutput,
  given: readonly string[],
): Promise<void> {
  const { client, catalog, relations } = recovered;
  const chosen =
    request.tables.length > 0
      ? relations.map(({ schema, name }) => `--table=${quoteName(schema, name)}`)
      : selectSchemas(catalog, request).map((schema) => `--schema=${quoteName(schema)}`);
  for (const view of request.tables.length > 0 ? relations.filter(({ kind }) => 'vm'.includes(kind)) : [])
    job.warn(`${nameOf(view)} is a view, so the dump has its definition and NO ROWS; extract the tables that it reads`);
  // pg_dump takes its arguments to be in the encoding of the dump.
  const env = catalog.isConverted && /[^ -~]/.test(chosen.join('')) ? { PGCLIENTENCODING: catalog.encoding } : {};
  const onSaid = (text: string): void => text.split('\n').filter(Boolean).forEach(job.warn);
  return output.write((more) =>
    client.run('pg_dump', [...given, '--strict-names', ...chosen, ...more], { env, onSaid }),
  );
}
