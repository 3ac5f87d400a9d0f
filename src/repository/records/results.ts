// How drills and verifications ended. Each record is a new object, so storing one needs no right to overwrite or delete.
import { randomBytes } from 'node:crypto';
import { basename } from 'node:path';
import * as v from 'valibot';
import { FrameCodec } from '../../codec/frame-codec.js';
import { timeMsOf } from '../backup-order.js';
import { mustExist } from '../format/damage.js';
import { Count, parseStored, Time } from '../format/json.js';
import { DRILLS_PREFIX, VERIFICATIONS_PREFIX } from '../format/layout.js';
import { decodeObject, encodeObject } from '../format/whole-object.js';
import type { Repository } from '../repository.js';

const RECORD_BYTES_MAX = 64 * 1024;
const RECORD_NAME = /^[a-z]+\/[\w.-]+\/\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{8}$/;

/** One kind of record, under one top-level name. */
class ResultRecords<Result extends { readonly finishedAt: string }> {
  readonly prefix: string;
  readonly #schema: v.GenericSchema<unknown, Result>;

  constructor(prefix: string, schema: v.GenericSchema<unknown, Result>) {
    this.prefix = prefix;
    this.#schema = schema;
  }

  async add(repository: Repository, source: string, result: Result): Promise<void> {
    const { storage, signal, key } = repository;
    // One that a wrong clock dated ahead must not hide those that follow it.
    const previousMs = timeMsOf(basename(await this.#latestName(repository, source)));
    const time = new Date(Math.max(Date.parse(result.finishedAt), previousMs + 1)).toISOString().replace(/[-:]/g, '');
    const name = `${this.prefix}${source}/${time}-${randomBytes(4).toString('hex')}`;
    const text = Buffer.from(JSON.stringify(v.parse(this.#schema, result)));
    await storage.put(name, encodeObject(name, key, [text], new FrameCodec()), { signal, exclusive: true });
  }

  /** The one that was stored last, whether or not it passed. */
  async latest(repository: Repository, source: string): Promise<Result | null> {
    const name = await this.#latestName(repository, source);
    return name === '' ? null : this.read(repository, name);
  }

  readonly isOne = (name: string): boolean => name.startsWith(this.prefix) && RECORD_NAME.test(name);

  readonly read = async ({ storage, signal, key }: Repository, name: string): Promise<Result> => {
    const object = await mustExist(name, storage.get(name, { signal, maxBytes: RECORD_BYTES_MAX }));
    const frames = [...decodeObject(name, key, object, new FrameCodec(), RECORD_BYTES_MAX)];
    return parseStored(name, this.#schema, Buffer.concat(frames).toString());
  };

  async #latestName({ storage, signal }: Repository, source: string): Promise<string> {
    let latest = '';
    for await (const { name } of storage.list(`${this.prefix}${source}/`, { signal }))
      if (name > latest && this.isOne(name)) latest = name;
    return latest;
  }
}

const PROBLEM_CHARACTERS_MAX = 2000;

/** How one drill ended. */
export interface DrillRecord {
  readonly backup: string;
  readonly startedAt: string;
  readonly finishedAt: string;
  readonly ok: boolean;
  readonly restoreSeconds: number;
  readonly recoverySeconds: number;
  readonly host: string;
  readonly problem: string | null;
}

export const drillRecords = new ResultRecords<DrillRecord>(
  DRILLS_PREFIX,
  v.object({
    backup: v.string(),
    startedAt: Time,
    finishedAt: Time,
    ok: v.boolean(),
    restoreSeconds: v.number(),
    recoverySeconds: v.number(),
    host: v.string(),
    problem: v.nullable(v.string()),
  }),
);

export function recordDrill(repository: Repository, source: string, record: DrillRecord): Promise<void> {
  const problem = record.problem?.slice(0, PROBLEM_CHARACTERS_MAX) ?? null;
  return drillRecords.add(repository, source, { ...record, problem });
}

/** How one `verify` of a source ended. */
export interface VerifyRecord {
  readonly finishedAt: string;
  readonly ok: boolean;
  /** It checked only that each object is there. */
  readonly quick: boolean;
  /** The one that it checked; null if it checked them all, and all WAL. */
  readonly backup: string | null;
  /** The WAL files that are known to be damaged. A file that has been stored again since is another. */
  readonly damagedWal: readonly { readonly name: string; readonly storedAtMs: number }[];
}

export const verifications = new ResultRecords<VerifyRecord>(
  VERIFICATIONS_PREFIX,
  v.object({
    finishedAt: Time,
    ok: v.boolean(),
    quick: v.boolean(),
    backup: v.nullable(v.string()),
    damagedWal: v.array(v.object({ name: v.string(), storedAtMs: Count })),
  }),
);
