import { createReadStream } from 'node:fs';
import { appendFile, mkdir, mkdtemp, realpath, rm, stat } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { BackupError } from '../errors.js';
import { crc32c } from '../io/crc32c.js';
import { isWithin } from '../io/path-bytes.js';
import { statusPathOf } from '../postgres/archive-status.js';
import { BackupManifestEncoder } from '../postgres/backup-manifest.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { CONTROL_FILE_PATH } from '../postgres/control-file.js';
import { historyName } from '../postgres/timeline-history.js';
import type { Entry, FileEntry } from '../repository/file-list.js';
import { clusterMode } from '../restore/attributes.js';
import { UNFINISHED_MARKER } from '../restore/unfinished-marker.js';
import { Timelines } from '../wal/timelines.js';
import { WalArchive } from '../wal/wal-archive.js';
import type { ExportParts } from './export-parts.js';
import { refuseNewTablespaces } from './new-tablespaces.js';
import { planSettings } from './staged-settings.js';
import type { TarMember } from './tar-header.js';

/**
 * Tablespaces go here, behind relative links. Replay refuses a real directory in pg_tblspc, and with the backup's
 * tablespace_map the server would link to the original's.
 */
const TABLESPACES = 'direct-backup.tablespaces';
const LEFT_OUT = ['tablespace_map', 'backup_manifest', UNFINISHED_MARKER];
const MANIFEST_SPOOL_CHARS = 1024 * 1024;

/** Writes a cluster's backup as a data directory that starts by itself, and recovers to the backup's end. */
export async function exportCluster(work: ExportParts, cluster: ClusterInfo, root: Entry): Promise<void> {
  const { job, repository, summary, reader } = work;
  await refuseNewTablespaces(summary.id, cluster, work.entries, reader);
  const archive = new WalArchive(repository, summary.source.id, cluster.version);
  const timelines = await Timelines.load(archive, await archive.list());
  await timelines.examineNeeded([cluster]);
  const [missing] = timelines.missingFor(cluster);
  if (missing) throw timelines.damageAt(missing);

  const scratch = await realpath(await mkdtemp(join(tmpdir(), 'direct-backup-export-')));
  job.defer(() => rm(scratch, { recursive: true, force: true }));
  const stage = join(scratch, 'stage');
  await mkdir(stage);
  // It goes on from the backup's end on the same timeline, as the original did.
  const walClashes = timelines.files.length > 0;
  const settings = await planSettings(work.entries(), { stage, sourceDir: summary.dir, cluster, reader, walClashes });
  for (const warning of settings.warnings) job.warn(warning);

  // The server starts without it, but its standbys and its next timeline need it.
  const history = timelines.files.filter(
    ({ name, object }) =>
      name === historyName(cluster.timeline) && !timelines.damagedHistories.some((error) => error.object === object),
  );
  const wal = [...history, ...timelines.neededBy(cluster)].map(({ name }) => name);
  const replaced = [
    ...settings.files.map(({ path }) => path),
    ...wal.flatMap((name) => [`pg_wal/${name}`, statusPathOf(name, 'done')]),
  ];
  const stream = new ClusterStream(work, cluster, root, scratch);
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
  readonly #work: ExportParts;
  readonly #cluster: ClusterInfo;
  readonly #root: Entry;
  readonly #encoder: BackupManifestEncoder;
  /** Tar needs backup_manifest's size first, and it is too large to hold. */
  readonly #spool: string;
  #unspooled: string;

  constructor(work: ExportParts, cluster: ClusterInfo, root: Entry, scratch: string) {
    this.#work = work;
    this.#cluster = cluster;
    this.#root = root;
    this.#encoder = new BackupManifestEncoder(cluster);
    this.#spool = join(scratch, 'backup_manifest');
    this.#unspooled = this.#encoder.start();
  }

  /** All but `leftOut` and pg_control, which is returned. */
  async addEntries(leftOut: ReadonlySet<string>): Promise<FileEntry> {
    const { job, tar, reader, entries } = this.#work;
    const homes = this.#cluster.tablespaces.map(({ oid }) => `${TABLESPACES}/${oid}`);
    let control: FileEntry | undefined;
    const wanted = async function* (): AsyncGenerator<Entry> {
      for await (const entry of entries()) {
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
    await this.#work.tar.begin(file);
    await this.#work.tar.write(content);
  }

  /** PostgreSQL does not start without pg_control, so a stream that is cut anywhere gives no cluster. */
  async finish(control: FileEntry): Promise<void> {
    const { tar, reader } = this.#work;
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
    const mtimeNs = `${Date.parse(this.#work.summary.finishedAt)}000000`;
    return this.#member({ ...this.#root, type: 'file', path, size, mode: 0o640, mtimeNs });
  }

  // Whole seconds, since a fraction would cost each file a pax header.
  #member(entry: TarMember): TarMember {
    const { uid, gid } = this.#root;
    const mtimeNs = String(BigInt(entry.mtimeNs) - (BigInt(entry.mtimeNs) % 1_000_000_000n));
    return { ...entry, ...this.#work.summary.owner, uid, gid, mode: clusterMode(entry, this.#root, true), mtimeNs };
  }

  async #list({ path, size = 0, mtimeNs }: TarMember, crc32c: number): Promise<void> {
    this.#unspooled += this.#encoder.file({ path, size, mtime: new Date(Number(mtimeNs) / 1e6), crc32c });
    if (this.#unspooled.length < MANIFEST_SPOOL_CHARS) return;
    await appendFile(this.#spool, this.#unspooled);
    this.#unspooled = '';
  }
}
