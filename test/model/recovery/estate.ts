import { expect } from 'vitest';
import { push } from '../../../src/index.js';
import { parseLsn } from '../../../src/postgres/wal/lsn.js';
import { waitUntil } from '../../operations/push/scenario.js';
import { newRepository, startArchiving, walPush } from '../../operations/push/source/wal/archive-push-scenario.js';
import { archived } from '../../recovery/story.js';
import type { Cluster } from '../../support/cluster.js';
import type { Dice } from '../../support/dice.js';
import { drawPace } from '../world.js';
import { type Commit, type Holdings, type Moment, microsecondsOf, Past } from './past.js';

const MICROSECONDS = `'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'`;
const LAST_COMMIT = `
  SELECT xid::text, to_char(timestamp AT TIME ZONE 'UTC', ${MICROSECONDS}) AS time,
    to_char(clock_timestamp() AT TIME ZONE 'UTC', ${MICROSECONDS}) AS now, pg_current_wal_insert_lsn() AS lsn
  FROM pg_last_committed_xact()`;

/** The live cluster, its repository, and their past. Between steps, all WAL is archived. */
export class Estate {
  readonly past = new Past();
  /** The live server's last moment. */
  head: Moment | null = null;
  timeline = 1;
  /** Tablespaces that came back from a snapshot. Their links are copies, so a delta restore may ask whose they are. */
  copiedTablespaces: string[] = [];
  readonly journal: string[] = [];
  readonly counts: Record<string, number> = {};
  #numbers = 0;

  private constructor(
    readonly dice: Dice,
    readonly repo: string,
    public server: Cluster,
  ) {}

  static async create(dice: Dice, version: number): Promise<Estate> {
    const repo = await newRepository();
    const settings = {
      track_commit_timestamp: 'on',
      // Only a checkpoint that a step asks for changes the files.
      bgwriter_lru_maxpages: 0,
      checkpoint_timeout: '1d',
      wal_keep_size: '64MB',
      ...(version >= 17 && { summarize_wal: 'on' }),
    };
    const estate = new Estate(dice, repo, await startArchiving(walPush(repo), { version, settings }));
    await estate.commit('CREATE TABLE ledger (n int, pad text)', { tables: { ledger: [] }, tablespaces: [] });
    return estate;
  }

  get holdings(): Holdings {
    return this.head.holdings;
  }

  count(what: string, details = ''): void {
    this.counts[what] = (this.counts[what] ?? 0) + 1;
    this.journal.push(`${what} ${details}`);
  }

  /** Never the same twice, on whatever timeline. */
  freshNumber(): number {
    return ++this.#numbers;
  }

  /** Runs one transaction, of one statement or of several in turn, and notes every way to name it. */
  async commit(sql: string | string[], holdings: Holdings, creates?: string): Promise<Commit> {
    const name = `m${this.freshNumber()}`;
    const session = await this.server.connect();
    for (const statement of [sql].flat()) await session.query(statement);
    const [{ xid, time, now, lsn }] = (await session.query(LAST_COMMIT)).rows;
    await session.query('SELECT pg_create_restore_point($1), txid_current()', [name]);
    const [{ until }] = (await session.query('SELECT pg_current_wal_insert_lsn() AS until')).rows;
    await session.end();
    this.count('commits', `${name}, xid ${xid}, ${time}, to ${until} on ${this.timeline}: ${sql}`);
    const place = { parent: this.head, timeline: this.timeline, untilLsn: parseLsn(until) };
    const times = { timeUs: microsecondsOf(time), afterUs: microsecondsOf(now) };
    return this.#add({ kind: 'commit', ...place, ...times, holdings, xid, name, afterLsn: lsn, creates });
  }

  /** Now and then a long row, whose WAL runs over pages and segments, or a prepared transaction. */
  async insert(): Promise<Commit> {
    const { dice, holdings } = this;
    const [table, n] = [dice.pick(Object.keys(holdings.tables)), this.freshNumber()];
    const hashes = dice.oneIn(5) ? dice.between(1000, 20_000) : dice.between(1, 40);
    const sql = `INSERT INTO ${table} SELECT ${n}, string_agg(md5(i::text), '') FROM generate_series(1, ${hashes}) i`;
    const [{ max_prepared_transactions: slots }] = await this.server.sql('SHOW max_prepared_transactions');
    const isPrepared = slots !== '0' && dice.oneIn(3);
    const statements = isPrepared ? ['BEGIN', sql, `PREPARE TRANSACTION 'p${n}'`, `COMMIT PREPARED 'p${n}'`] : sql;
    return this.commit(statements, {
      ...holdings,
      tables: { ...holdings.tables, [table]: [...holdings.tables[table], n] },
    });
  }

  async write(): Promise<void> {
    for (let left = this.dice.between(1, 3); left > 0; left--) await this.insert();
    await archived(this.server);
  }

  async backUp(): Promise<void> {
    const { id, postgres } = await push({ dir: this.server.dir, repos: [this.repo], pace: drawPace(this) });
    const { startLsn, stopLsn, stopTime } = postgres;
    this.count('pushes', `${id}, ${stopTime}, ${startLsn} to ${stopLsn} on ${this.timeline}`);
    this.#add({
      kind: 'backup',
      parent: this.head,
      holdings: this.holdings,
      timeline: this.timeline,
      timeUs: microsecondsOf(stopTime),
      startLsn: parseLsn(startLsn),
      untilLsn: parseLsn(stopLsn),
      id,
    });
    await waitUntil(this.server, "NOT EXISTS (SELECT FROM pg_ls_archive_statusdir() WHERE name ~ 'ready$')");
  }

  #add<T extends Moment>(moment: T): T {
    this.past.moments.push(moment);
    this.head = moment;
    return moment;
  }
}

export async function expectHoldings(server: Cluster, expected: Holdings, what: string): Promise<void> {
  const tables = {};
  for (const { tablename } of await server.sql("SELECT * FROM pg_tables WHERE schemaname = 'public'"))
    tables[tablename] = (await server.sql(`SELECT n, md5(pad) FROM ${tablename} ORDER BY n`)).map(({ n }) => n);
  const spaces = await server.sql("SELECT spcname FROM pg_tablespace WHERE spcname !~ '^pg_' ORDER BY oid");
  expect({ tables, tablespaces: spaces.map(({ spcname }) => spcname) }, what).toEqual(expected);
}
