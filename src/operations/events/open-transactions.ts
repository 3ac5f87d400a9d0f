import { oidIn } from '../../postgres/catalog-rows.js';
import type { BlockReference } from '../../postgres/wal/record-body.js';
import type { RowVersion } from './catalogs/catalog-file.js';

/** The rows that one transaction or subtransaction has deleted and updated in one file. */
export interface Tally {
  readonly tablespace: number;
  readonly database: number;
  readonly file: number;
  /** How many catalog changes came before its first row. */
  readonly order: number;
  deleted: number;
  updated: number;
  next: Tally | undefined;
}

interface Change {
  readonly catalog: number;
  readonly version: RowVersion;
  /** Otherwise the version was ended. */
  readonly isMade: boolean;
}

type OrderedChange = Change & { readonly order: number };

/** What a whole transaction did to the row of one OID in one catalog. */
export interface RowHistory {
  readonly catalog: number;
  readonly oid: number;
  /** Each version that it wrote, in order. */
  readonly made: { readonly row: Buffer; readonly order: number }[];
  /** The one that it left. */
  after: Buffer | null;
}

/** The work of the transactions that have not ended, by the xid under which it was logged. */
export class OpenTransactions {
  /** Lists with the latest file first. A Map for each would cost more than most transactions' few rows. */
  readonly #tallies = new Map<number, Tally>();
  readonly #changes = new Map<number, OrderedChange[]>();
  readonly #emptied = new Map<number, Set<number>>();
  #order = 0;
  /** The list of the xid that was last seen, which `#tallies` gets only when another comes between. */
  #xid = 0;
  #first: Tally | undefined;

  countRow(xid: number, block: BlockReference, effect: 'delete' | 'update'): void {
    const { tablespace, database, file } = block;
    const first = this.#select(xid);
    let before: Tally | undefined;
    let tally = first;
    while (tally && (tally.file !== file || tally.tablespace !== tablespace)) {
      before = tally;
      tally = tally.next;
    }
    if (before && tally) before.next = tally.next;
    tally ??= { tablespace, database, file, order: this.#order, deleted: 0, updated: 0, next: undefined };
    if (tally !== first) {
      tally.next = first;
      this.#first = tally;
    }
    if (effect === 'delete') tally.deleted++;
    else tally.updated++;
  }

  /** One that was found on a page, and not in a record, was made `earlier`. */
  noteChange(xid: number, change: Change, when: 'now' | 'earlier'): void {
    const changes = this.#changes.get(xid) ?? [];
    changes.push({ ...change, order: when === 'now' ? ++this.#order : 0 });
    this.#changes.set(xid, changes);
  }

  rowsOf(xid: number): number {
    let rows = 0;
    for (let tally = this.#select(xid); tally; tally = tally.next) rows += tally.deleted + tally.updated;
    return rows;
  }

  noteEmptied(xid: number, file: number): void {
    this.#emptied.set(xid, (this.#emptied.get(xid) ?? new Set<number>()).add(file));
  }

  /** The files that they have truncated in place. */
  emptiedBy(xids: readonly number[]): Set<number> {
    return new Set(xids.flatMap((xid) => [...(this.#emptied.get(xid) ?? [])]));
  }

  takeTallies(xids: readonly number[]): Tally[] {
    const tallies: Tally[] = [];
    for (const xid of xids) {
      for (let tally = this.#select(xid); tally; tally = tally.next) tallies.push(tally);
      this.forgetRows(xid);
    }
    return tallies;
  }

  takeHistories(xids: readonly number[]): RowHistory[] {
    const changes = xids.flatMap((xid) => this.#changes.get(xid) ?? []).sort((a, b) => a.order - b.order);
    this.forget(xids);
    const ended = new Set(
      changes.flatMap(({ catalog, version, isMade }) => (isMade ? [] : `${catalog}/${version.place}`)),
    );
    const histories = new Map<string, RowHistory>();
    for (const { catalog, version, isMade, order } of changes) {
      const oid = oidIn(version.columns);
      const history = histories.get(`${catalog}/${oid}`) ?? { catalog, oid, made: [], after: null };
      histories.set(`${catalog}/${oid}`, history);
      if (!isMade) continue;
      history.made.push({ row: version.columns, order });
      if (!ended.has(`${catalog}/${version.place}`)) history.after = version.columns;
    }
    return [...histories.values()];
  }

  forget(xids: readonly number[]): void {
    for (const xid of xids) {
      this.forgetRows(xid);
      this.#changes.delete(xid);
      this.#emptied.delete(xid);
    }
  }

  forgetRows(xid: number): void {
    if (xid === this.#xid) this.#first = undefined;
    this.#tallies.delete(xid);
  }

  #select(xid: number): Tally | undefined {
    if (xid !== this.#xid) {
      if (this.#first) this.#tallies.set(this.#xid, this.#first);
      this.#xid = xid;
      this.#first = this.#tallies.get(xid);
    }
    return this.#first;
  }
}
