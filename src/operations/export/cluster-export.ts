import { createReadStream, mkdirSync, writeFileSync } from 'node:fs';
import { appendFile, mkdir, mkdtemp, realpath, rm, stat } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { WalArchive } from '../../archive/archive.js';
import { Timelines } from '../../archive/timelines.js';
import { crc32c } from '../../common/crc32c.js';
import { BackupError, fileError, usageError } from '../../common/errors.js';
import { encodePath, isWithin } from '../../common/paths.js';
import type { Job } from '../../job/job.js';
import { BackupManifestEncoder } from '../../postgres/backup-manifest.js';
import type { ClusterInfo, Tablespace } from '../../postgres/cluster-info.js';
import { BULK, FILE_BYTES_MAX } from '../../postgres/config/tree.js';
import { CONTROL_FILE_PATH } from '../../postgres/control-file.js';
import { statusPathOf } from '../../postgres/wal/archive-status.js';
import { digestSegment, joinDigests, type SegmentDigest } from '../../postgres/wal/digest.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { parseSegmentName } from '../../postgres/wal/segment.js';
import { historyName } from '../../postgres/wal/timeline-history.js';
import type { BackupReader } from '../../repository/backup-reader.js';
import type { Summary } from '../../repository/format/manifest.js';
import type { Repository } from '../../repository/repository.js';
import type { Entry, FileEntry } from '../../repository/spans/file-list.js';
import type { SettingsOptions } from '../restore/cluster/overrides.js';
import { type ClusterSettings, planClusterSettings } from '../restore/cluster/settings.js';
import { clusterMode } from '../restore/target/attributes.js';
import { UNFINISHED_MARKER } from '../restore/target/unfinished-marker.js';
import type { OrderedReader } from './ordered-reader.js';
import type { TarMember } from './tar-header.js';
import type { TarOutput } from './tar-output.js';

/**
 * Tablespaces go here, behind relative links. Replay refuses a real directory in pg_tblspc, and with the backup's
 * tablespace_map the server would link to the original's.
 */
const TABLESPACES = 'direct-backup.tablespaces';
const LEFT_OUT = ['tablespace_map', 'backup_manifest', UNFINISHED_MARKER];
const MANIFEST_SPOOL_CHARS = 1024 * 1024;

/** What the parts of one export share. */
export interface ExportContext {
  readonly job: Job;
  readonly repository: Repository;
  readonly summary: Summary;
  readonly reader: OrderedReader;
  readonly tar: TarOutput;
  readonly stored: BackupReader;
}

async function makeScratch(): Promise<string> {
  const made = await mkdtemp(join(tmpdir(), 'direct-backup-export-')).catch((error: unknown) => {
    const { code, message } = fileError(error, `keep the export's temporary files in ${tmpdir()}`);
    throw new BackupError(code, message, { hint: 'set TMPDIR to a writable directory', cause: error });
  });
  return realpath(made);
}

/** Writes a cluster's backup as a data directory that starts by itself, and recovers to the backup's end. */
export async function exportCluster(context: ExportContext, cluster: ClusterInfo, root: Entry): Promise<void> {
  const { job, repository, summary } = context;
  await refuseNewTablespaces(context, cluster);
  const archive = new WalArchive(repository, summary.source.id, cluster.version);
  const timelines = await Timelines.load(archive, await archive.open());
  await timelines.examineNeeded([cluster]);
  const [missing] = timelines.missingFor(cluster);
  if (missing) throw timelines.damageAt(missing);

  const scratch = await makeScratch();
  job.defer(() => rm(scratch, { recursive: true, force: true }));
  const stage = join(scratch, 'stage');
  await mkdir(stage);
  // It goes on from the backup's end on the same timeline, as the original did.
  const walClashes = !timelines.listing.isEmpty;
  const settings = await planSettings(context, stage, { cluster, walClashes });
  for (const warning of settings.warnings) job.warn(warning);

  // The server starts without it, but its standbys and its next timeline need it.
  const history = [timelines.listing.file(historyName(cluster.timeline)) ?? []]
    .flat()
    .filter(({ object }) => !timelines.damagedHistories.some((error) => error.object === object));
  const wal = [...history, ...timelines.neededBy(cluster)].map(({ name }) => name);
  const replaced = [
    ...settings.files.map(({ path }) => path),
    ...wal.flatMap((name) => [`pg_wal/${name}`, statusPathOf(name, 'done')]),
  ];
  const stream = new ClusterStream(context, cluster, root, scratch);
  job.enter('copying');
  const control = await stream.addEntries(new Set([...LEFT_OUT, ...replaced]));
  for (const { path, content } of settings.files) await stream.addFile(path, content);
  for (const name of wal) {
    await stream.addFile(`pg_wal/${name}`, await timelines.findings.content(name));
    await stream.addFile(statusPathOf(name, 'done'), Buffer.alloc(0));
  }
  await stream.finish(control);
}

class ClusterStream {
  readonly #context: ExportContext;
  readonly #cluster: ClusterInfo;
  readonly #root: Entry;
  readonly #encoder: BackupManifestEncoder;
  /** Tar needs backup_manifest's size first, and it is too large to hold. */
  readonly #spool: string;
  #unspooled: string;

  constructor(context: ExportContext, cluster: ClusterInfo, root: Entry, scratch: string) {
    this.#context = context;
    this.#cluster = cluster;
    this.#root = root;
    this.#encoder = new BackupManifestEncoder(cluster);
    this.#spool = join(scratch, 'backup_manifest');
    this.#unspooled = this.#encoder.start();
  }

  /** All but `leftOut` and pg_control, which is returned. */
  async addEntries(leftOut: ReadonlySet<string>): Promise<FileEntry> {
    const { job, tar, reader, stored } = this.#context;
    const homes = this.#cluster.tablespaces.map(({ oid }) => `${TABLESPACES}/${oid}`);
    let control: FileEntry | undefined;
    const wanted = async function* (): AsyncGenerator<Entry> {
      for await (const entry of stored.entries()) {
        if (entry.type === 'file' && entry.path === CONTROL_FILE_PATH) control = entry;
        // A cluster that came from an export has those directories already.
        else if (!leftOut.has(entry.path) && !homes.some((home) => isWithin(entry.path, home))) yield entry;
      }
    };
    for await (const { entry, data, isFirst, isLast, crc32c } of reader.read(wanted())) {
      const home = this.#homeOf(entry.path);
      if (isFirst) await tar.begin(this.#member({ ...entry, path: home }));
      if (entry.path === '' && homes.length > 0) await tar.begin(this.#member({ ...entry, path: TABLESPACES }));
      if (home !== entry.path && homes.includes(home))
        await tar.begin({ ...this.#member(entry), type: 'symlink', target: `../${home}` });
      await tar.write(data);
      job.advance(data.length);
      if (entry.type !== 'file' || !isLast) continue;
      // pg_verifybackup meets the files of a tablespace inside the data directory twice.
      for (const path of new Set([entry.path, home])) await this.#list({ ...entry, path }, crc32c);
    }
    if (control) return control;
    throw new BackupError('OBJECT_DAMAGED', `the backup has no ${CONTROL_FILE_PATH}`, { hint: 'use another backup' });
  }

  async addFile(path: string, content: Buffer): Promise<void> {
    const file = this.#madeUp(path, content.length);
    await this.#list(file, crc32c(content));
    await this.#context.tar.begin(file);
    await this.#context.tar.write(content);
  }

  /** PostgreSQL does not start without pg_control, so a stream that is cut anywhere gives no cluster. */
  async finish(control: FileEntry): Promise<void> {
    const { tar, reader } = this.#context;
    const content = await reader.contentOf(control);
    await this.#list(control, crc32c(content));
    await appendFile(this.#spool, this.#unspooled + this.#encoder.end());
    await tar.begin(this.#madeUp('backup_manifest', (await stat(this.#spool)).size));
    for await (const chunk of createReadStream(this.#spool)) await tar.write(chunk);
    await tar.begin(this.#member(control));
    await tar.write(content);
  }

  #homeOf(path: string): string {
    const isLinked = this.#cluster.tablespaces.some(({ oid }) => isWithin(path, `pg_tblspc/${oid}`));
    return isLinked ? TABLESPACES + path.slice('pg_tblspc'.length) : path;
  }

  #madeUp(path: string, size: number): TarMember {
    const mtimeNs = `${Date.parse(this.#context.summary.finishedAt)}000000`;
    return this.#member({ ...this.#root, type: 'file', path, size, mode: 0o640, mtimeNs });
  }

  // Whole seconds, since a fraction would cost each file a pax header.
  #member(entry: TarMember): TarMember {
    const { uid, gid } = this.#root;
    const mtimeNs = String(BigInt(entry.mtimeNs) - (BigInt(entry.mtimeNs) % 1_000_000_000n));
    return { ...entry, ...this.#context.summary.owner, uid, gid, mode: clusterMode(entry, this.#root, true), mtimeNs };
  }

  async #list({ path, size = 0, mtimeNs }: TarMember, crc32c: number): Promise<void> {
    this.#unspooled += this.#encoder.file({ path, size, mtime: new Date(Number(mtimeNs) / 1e6), crc32c });
    if (this.#unspooled.length < MANIFEST_SPOOL_CHARS) return;
    await appendFile(this.#spool, this.#unspooled);
    this.#unspooled = '';
  }
}

/** The server that starts from an export replays all the WAL in it, and links a new tablespace to the original's path. */
async function refuseNewTablespaces(context: ExportContext, cluster: ClusterInfo): Promise<void> {
  const first =
    cluster.newTablespaces[0] ?? (cluster.role === 'primary' ? null : await firstInCarriedWal(context, cluster));
  if (!first) return;
  throw usageError(
    `cannot export backup ${context.summary.id}: tablespace ${first.oid} is newer than its checkpoint, so the server would write to the original's ${first.location}`,
    'export a later backup, or restore this one with --tablespace-map',
  );
}

/** A standby's can go on beyond the backup's end, and a stopped cluster has no server to ask. */
async function firstInCarriedWal({ stored, reader }: ExportContext, cluster: ClusterInfo): Promise<Tablespace | null> {
  const { version, walSegmentSize, startLsn: from } = cluster;
  const segments: { entry: FileEntry; startLsn: bigint }[] = [];
  for await (const entry of stored.entries()) {
    const segment = parseSegmentName(/^pg_wal\/(.*)/.exec(entry.path)?.[1] ?? '', walSegmentSize);
    if (segment && entry.type === 'file' && entry.size === walSegmentSize)
      segments.push({ entry, startLsn: segment.startLsn });
  }
  let previous: SegmentDigest | null = null;
  for (const { entry, startLsn } of segments.sort((a, b) => Number(a.startLsn - b.startLsn))) {
    const digest = digestSegment(await reader.contentOf(entry), { version, startLsn, listsAll: true });
    previous = joinDigests(previous, digest);
    const created = previous.newTablespaces.find(({ lsn }) => parseLsn(lsn) >= parseLsn(from));
    if (created) return created;
  }
  return null;
}

/**
 * The configuration files that a restore would rewrite, with their new contents. That logic works on a directory, so
 * `stage`, an empty one, gets the backup's outline as empty files, each of which is filled when it is about to be read.
 */
async function planSettings(
  { summary, stored, reader }: ExportContext,
  stage: string,
  options: Pick<SettingsOptions, 'cluster' | 'walClashes'>,
): Promise<Pick<ClusterSettings, 'files' | 'warnings'>> {
  const unfilled = new Map<string, FileEntry>();
  for await (const entry of stored.entries()) {
    if (entry.path === '' || BULK.test(entry.path)) continue;
    const location = encodePath(join(stage, entry.path));
    if (entry.type === 'directory') mkdirSync(location);
    if (entry.type !== 'file' || entry.size > FILE_BYTES_MAX) continue;
    writeFileSync(location, '');
    unfilled.set(entry.path, entry);
  }

  // The planner takes any failure for a file that is not in the backup, and would go on with default settings.
  let failure: { error: unknown } | undefined;
  const beforeRead = async (location: string): Promise<void> => {
    const entry = unfilled.get(relative(stage, location));
    if (!entry) return;
    unfilled.delete(entry.path);
    try {
      writeFileSync(encodePath(location), await reader.contentOf(entry));
    } catch (error) {
      failure ??= { error };
      unfilled.clear();
    }
  };
  const staged = { dir: stage, sourceDir: summary.dir, beforeRead };
  const { files, warnings } = await planClusterSettings({ ...options, ...staged, keepArchiving: false });
  if (failure) throw failure.error;
  return { files, warnings: warnings.map((warning) => warning.replaceAll(stage, 'DIR')) };
}
