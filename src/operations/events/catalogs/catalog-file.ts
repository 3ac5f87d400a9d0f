import { type HeapTuple, INFOMASK, tuplesOn } from '../../../postgres/heap-page.js';
import { newColumnsOf, type RowPlace, rowPlacesOf } from '../../../postgres/wal/heap-record.js';
import type { RecordBody } from '../../../postgres/wal/record-body.js';

const XMIN_BITS = INFOMASK.xminCommitted | INFOMASK.xminInvalid;

/** One version of a catalog's row. */
export interface RowVersion extends HeapTuple {
  /** Its file, block and item. No other version can take the place while a transaction that changed this one is open. */
  readonly place: string;
}

/** What one record did. `seen` has all that it brought, those on its page images too. */
interface Redone {
  readonly ended: RowVersion | undefined;
  readonly made: RowVersion | undefined;
  readonly seen: readonly RowVersion[];
}

/**
 * The row versions in one file of a catalog. Pruning is not redone, since it only removes what no longer counts. Nor is
 * an update in place, which changes no name and moves no column. The server never fills these catalogs by multi-insert.
 */
export class CatalogFile {
  readonly catalog: number;
  readonly #number: number;
  readonly #pages = new Map<number, Map<number, HeapTuple>>();

  constructor(catalog: number, number: number) {
    this.catalog = catalog;
    this.#number = number;
  }

  copy(): CatalogFile {
    const copy = new CatalogFile(this.catalog, this.#number);
    for (const [block, tuples] of this.#pages) copy.#pages.set(block, new Map(tuples));
    return copy;
  }

  setPage(block: number, page: Buffer): RowVersion[] {
    this.#pages.set(block, tuplesOn(page));
    return this.#versionsOn(block);
  }

  *versions(): Generator<RowVersion> {
    for (const block of this.#pages.keys()) yield* this.#versionsOn(block);
  }

  /** For a record whose first block is in this file. */
  redo(record: RecordBody): Redone {
    const seen: RowVersion[] = [];
    for (const block of record.blocks.slice(0, record.blockCount)) {
      if (!block.isOfMainFork || block.file !== this.#number) continue;
      if (block.hasImage) seen.push(...this.setPage(block.number, record.pageOf(block)));
      else if (block.startsEmpty) this.#pages.delete(block.number);
    }
    const { xid } = record;
    const places = rowPlacesOf(record);
    const ended = places.ended && this.#at(places.ended);
    if (places.ended && ended && !places.ended.block.hasImage) {
      const { xmin, infomask, columns } = ended;
      this.#put(places.ended, { xmin, xmax: xid, infomask: infomask & XMIN_BITS, columns });
    }
    if (places.made && !places.made.block.hasImage) {
      const columns = newColumnsOf(record, places.made.block, ended?.columns);
      this.#put(places.made, columns && { xmin: xid, xmax: 0, infomask: 0, columns });
    }
    const made = places.made && this.#at(places.made);
    return { ended, made, seen: made ? [...seen, made] : seen };
  }

  #versionsOn(block: number): RowVersion[] {
    return [...(this.#pages.get(block) ?? [])].map(([item, tuple]) => this.#version(tuple, block, item));
  }

  #at({ block, item }: RowPlace): RowVersion | undefined {
    const tuple = this.#pages.get(block.number)?.get(item);
    return tuple && this.#version(tuple, block.number, item);
  }

  #put({ block, item }: RowPlace, tuple: HeapTuple | null): void {
    const tuples = this.#pages.get(block.number) ?? new Map<number, HeapTuple>();
    if (tuple) tuples.set(item, tuple);
    else tuples.delete(item);
    this.#pages.set(block.number, tuples);
  }

  #version({ xmin, xmax, infomask, columns }: HeapTuple, block: number, item: number): RowVersion {
    return { xmin, xmax, infomask, columns, place: `${this.#number}/${block}/${item}` };
  }
}
