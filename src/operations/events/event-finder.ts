import { formatTimestamp } from '../../common/time.js';
import { PG_DATABASE } from '../../postgres/catalog-rows.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { formatName } from '../../postgres/sql-names.js';
import { factsOf, type VersionFacts } from '../../postgres/versions.js';
import { HEAP_MANAGER, rowEffectOf } from '../../postgres/wal/heap-record.js';
import { formatLsn } from '../../postgres/wal/lsn.js';
import { decodeRecord, recordType, type TransactionEnd, transactionEndOf } from '../../postgres/wal/record.js';
import type { BlockReference, RecordBody } from '../../postgres/wal/record-body.js';
import type { BackupFiles } from './catalogs/backup-files.js';
import { Catalogs } from './catalogs/catalogs.js';
import type { CommittedRows } from './catalogs/committed-rows.js';
import { SHARED } from './catalogs/database.js';
import type { ArchivedEvent } from './event.js';
import type { Filter } from './filter.js';
import { type Loss, lossesOf } from './losses.js';
import { OpenTransactions, type RowHistory, type Tally } from './open-transactions.js';
import type { RecordReader } from './read-records.js';

// access/rmgrlist.h
const MANAGER = { xlog: 0, transaction: 1, storage: 2, database: 4, relationMap: 7, heap2: 9 };
const COPY_DATABASE = { type: 0x0400, templateAt: 8 };
/** The `info` of a commit that has no subtransactions and changed no catalog, as nearly all. */
const PLAIN_COMMIT = 0x00;
/** xl_smgr_truncate, in catalog/storage_xlog.h. */
const TRUNCATE_FILE = { type: 0x0220, blocksAt: 0, fileAt: 12 };
const RELATION_MAP_AT = 12;

/** A commit that is being looked at. */
interface Commit extends TransactionEnd {
  readonly xid: number;
  readonly timeUs: number;
  readonly lsn: bigint;
  readonly xids: readonly number[];
  readonly tallies: readonly Tally[];
}

/** Follows the WAL from a backup's start, and collects the events from `fromLsn` on, which is not before its end. */
export class EventFinder implements RecordReader {
  readonly managers: readonly number[] = [...Object.values(MANAGER), HEAP_MANAGER];
  readonly events: ArchivedEvent[] = [];
  /** The transactions that committed in the time that was asked for, and may have changed rows before this WAL. */
  readonly earlyXids: number[] = [];
  readonly #open = new OpenTransactions();
  readonly #catalogs: Catalogs;
  readonly #filter: Filter;
  readonly #version: number;
  readonly #facts: VersionFacts;
  readonly #fromLsn: bigint;
  /** The next xid at the backup's checkpoint. */
  #firstXid: number | undefined;

  constructor(files: BackupFiles, cluster: ClusterInfo, filter: Filter, fromLsn: bigint) {
    this.#catalogs = new Catalogs(files, cluster, this.#open);
    this.#filter = filter;
    this.#version = cluster.version;
    this.#facts = factsOf(cluster.version);
    this.#fromLsn = fromLsn;
  }

  take(record: RecordBody, lsnOf: () => bigint): Promise<void> | undefined {
    if (record.blockCount > 0) return this.#takePageChange(record);
    switch (record.manager) {
      case MANAGER.transaction:
        if (record.info !== PLAIN_COMMIT || this.#mayMatter(record.xid, this.#open.rowsOf(record.xid)))
          return this.#takeTransactionEnd(record, lsnOf);
        this.#open.forgetRows(record.xid);
        break;
      case MANAGER.storage:
        return void this.#takeFileChange(record);
      case MANAGER.database:
        return this.#takeDatabaseChange(record);
      case MANAGER.relationMap:
        return this.#catalogs.setRelationMap(
          record.mainData().readUInt32LE(0),
          record.mainData().subarray(RELATION_MAP_AT),
        );
      case MANAGER.xlog:
        this.#takeMark(record, lsnOf());
    }
    return undefined;
  }

  #takePageChange(record: RecordBody): Promise<void> | undefined {
    const block = record.blocks[0] as BlockReference;
    const database = this.#catalogs.ifLoaded(block.database);
    if (!database) return this.#catalogs.load(block.database).then(() => this.#takePageChange(record));
    const file = database.files.get(block.file);
    if (file) return this.#catalogs.redo(database, file, record);
    const effect = rowEffectOf(record);
    if (effect && block.database !== SHARED) this.#open.countRow(record.xid, block, effect);
    return undefined;
  }

  /** TRUNCATE keeps a file that its own transaction has made, by a rewrite say. VACUUM truncates too, but has no xid. */
  #takeFileChange(record: RecordBody): void {
    if (recordType(record.manager, record.info) !== TRUNCATE_FILE.type || record.xid === 0) return;
    const data = record.mainData();
    if (data.readUInt32LE(TRUNCATE_FILE.blocksAt) === 0)
      this.#open.noteEmptied(record.xid, data.readUInt32LE(TRUNCATE_FILE.fileAt));
  }

  async #takeDatabaseChange(record: RecordBody): Promise<void> {
    const type = recordType(record.manager, record.info);
    const data = record.mainData();
    if (type === this.#facts.logDatabaseType) await this.#catalogs.expectDatabase(data.readUInt32LE(0));
    else if (type === COPY_DATABASE.type)
      await this.#catalogs.copyDatabase(data.readUInt32LE(0), data.readUInt32LE(COPY_DATABASE.templateAt));
  }

  #takeMark(record: RecordBody, lsn: bigint): void {
    const mark = decodeRecord(record.read, this.#version);
    if (mark?.kind === 'checkpoint')
      this.#firstXid ??= record.mainData().readUInt32LE(this.#facts.control.checkpoint.nextXidAt);
    if (mark?.kind !== 'restore-point' || lsn < this.#fromLsn || !this.#filter.hasRestorePoint(mark.timeUs)) return;
    const nothing = { table: null, rows: null };
    this.events.push({
      ...placeOf(mark.timeUs, null, lsn),
      database: null,
      kind: 'restore-point',
      ...nothing,
      name: mark.name,
    });
  }

  #takeTransactionEnd(record: RecordBody, lsnOf: () => bigint): Promise<void> | undefined {
    const event = decodeRecord(record.read, this.#version);
    if (event?.kind !== 'transaction-end') return undefined;
    const { xid, timeUs } = event;
    const end = transactionEndOf(record.read);
    const xids = [xid, ...end.subtransactions];
    if (!end.isCommit) {
      this.#open.forget(xids);
      return undefined;
    }
    const rows = xids.reduce((sum, one) => sum + this.#open.rowsOf(one), 0);
    const tallies = this.#open.takeTallies(xids);
    if (!end.changesCatalogs && !this.#mayMatter(xid, rows)) return undefined;
    return this.#commit({ ...end, xid, timeUs, lsn: lsnOf(), xids, tallies });
  }

  #mayMatter(xid: number, rows: number): boolean {
    return rows >= this.#filter.minRows || this.#isEarly(xid);
  }

  /** Whether it was given out before the first record that was read. No open xid lags by half the range at which they wrap. */
  #isEarly(xid: number): boolean {
    return this.#firstXid !== undefined && ((xid - this.#firstXid) | 0) < 0;
  }

  async #commit(commit: Commit): Promise<void> {
    const catalogs = this.#catalogs;
    const { xids, tallies, changesCatalogs } = commit;
    if (commit.lsn >= this.#fromLsn) {
      const database = commit.database ?? tallies[0]?.database ?? SHARED;
      // Settling finds this transaction's changes on the pages, so it must not count as committed yet.
      for (const oid of [SHARED, database]) await catalogs.rowsOf(oid);
      const emptied = this.#open.emptiedBy(xids);
      const histories = this.#open.takeHistories(xids);
      if (this.#filter.hasTime(commit.timeUs)) await this.#list(commit, database, histories, emptied);
      catalogs.commit(database, histories);
    }
    if (changesCatalogs) for (const xid of xids) catalogs.log.noteCommit(xid);
  }

  async #list(
    commit: Commit,
    oid: number,
    histories: readonly RowHistory[],
    emptied: ReadonlySet<number>,
  ): Promise<void> {
    const [catalogs, filter] = [this.#catalogs, this.#filter];
    const { tallies } = commit;
    const isEarly = this.#isEarly(commit.xid);
    const place = placeOf(commit.timeUs, commit.xid, commit.lsn);
    const shared = await catalogs.rowsOf(SHARED);
    const nameOf = (database: number): string => shared.name(PG_DATABASE, database) ?? String(database);
    const rowsOf = async (database: number): Promise<CommittedRows> =>
      Object.assign(await catalogs.rowsOf(database), { encoding: shared.encodingOf(database) });
    for (const dropped of histories.filter(
      ({ catalog, made, after }) => catalog === PG_DATABASE && !after && made.length === 0,
    )) {
      const database = nameOf(dropped.oid);
      if (!filter.hasDatabase(database)) continue;
      if (!filter.namesTables || filter.hasTable((await rowsOf(dropped.oid)).userTables()))
        this.events.push({ ...place, database, kind: 'drop-database', table: null, rows: null });
    }

    const database = nameOf(oid);
    if (oid !== SHARED && !filter.hasDatabase(database)) return;
    if (isEarly) this.earlyXids.push(commit.xid);
    const mappedFiles = new Set((await catalogs.load(oid)).relationMap.values());
    const losses = lossesOf({ tallies, histories, emptied, rows: await rowsOf(oid), mappedFiles, facts: this.#facts });
    for (const { kind, table, related, rows } of losses) {
      // A table without a name may be the very one that is looked for.
      const isWanted = typeof table === 'number' || filter.hasTable(related);
      if (isWanted && (rows === null || rows >= filter.minRows || isEarly))
        this.events.push({ ...place, database, kind, table: describeTable(table), rows });
    }
  }
}

function placeOf(timeUs: number, xid: number | null, lsn: bigint): Pick<ArchivedEvent, 'time' | 'xid' | 'lsn'> {
  return { time: formatTimestamp(timeUs), xid, lsn: formatLsn(lsn) };
}

function describeTable(table: Loss['table']): string {
  if (typeof table === 'number') return String(table);
  const { schema, name } = table;
  return typeof schema === 'number' ? `${schema}.${formatName(name)}` : formatName(schema, name);
}
