import { usageError } from '../../common/errors.js';
import { describeTimestamp } from '../../common/time.js';
import { parseConninfo } from '../../postgres/client/conninfo.js';
import { type NamePattern, parsePattern } from '../../postgres/sql-names.js';
import type { NamedTable } from './catalogs/committed-rows.js';

const DEFAULT_MIN_ROWS = 1000;

export interface FilterOptions {
  /** Names as in SQL, with `*` and `?` as wildcards. One without a schema is in any, and each covers its partitions. */
  readonly table?: string | readonly string[] | undefined;
  /** A database's name, or a connection string or URL that may name one. */
  readonly dbname?: string | undefined;
  /** The fewest rows that a transaction must delete, or update, in one table to be listed. The default is 1,000. */
  readonly minRows?: number | undefined;
}

/** In microseconds since 1970. Both ends count, and the later may be infinite. */
export interface Period {
  readonly sinceUs: number;
  readonly untilUs: number;
}

/** Which events are wanted. */
export class Filter {
  readonly minRows: number;
  readonly #period: Period;
  readonly #database: string | undefined;
  readonly #tables: readonly NamePattern[];

  constructor({ table = [], dbname = '', minRows = DEFAULT_MIN_ROWS }: FilterOptions, period: Period) {
    if (!Number.isInteger(minRows) || minRows < 0)
      throw usageError(`the least number of rows cannot be ${minRows}`, 'give a whole number, or leave it out');
    if (period.sinceUs > period.untilUs) {
      throw usageError(
        `--since, ${describeTimestamp(period.sinceUs)}, is later than --until, ${describeTimestamp(period.untilUs)}`,
        'give the earlier time as --since',
      );
    }
    this.minRows = Math.max(1, minRows);
    this.#period = period;
    this.#database = parseConninfo(dbname, {}).dbname;
    this.#tables = [table].flat().map((name) => parsePattern(name, 'table'));
  }

  get namesTables(): boolean {
    return this.#tables.length > 0;
  }

  hasTime(timeUs: number): boolean {
    return this.#period.sinceUs <= timeUs && timeUs <= this.#period.untilUs;
  }

  hasDatabase(name: string): boolean {
    return (this.#database ?? name) === name;
  }

  /** Whether any of them is wanted. */
  hasTable(tables: readonly NamedTable[]): boolean {
    const isMatch = ({ schema, name }: NamedTable): boolean =>
      this.#tables.some(
        (pattern) => pattern.name.test(name) && (typeof schema === 'number' || (pattern.schema?.test(schema) ?? true)),
      );
    return !this.namesTables || tables.some(isMatch);
  }

  /** It belongs to no database and no table. */
  hasRestorePoint(timeUs: number): boolean {
    return this.hasTime(timeUs) && this.#database === undefined && !this.namesTables;
  }
}
