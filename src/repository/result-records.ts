// How drills and verifications ended. Each record is a new object, so storing one needs no right to overwrite or delete.
import { randomBytes } from 'node:crypto';
import { basename } from 'node:path';
import * as v from 'valibot';
import { FrameCodec } from '../codec/frame-codec.js';
import { timeMsOf } from './backup-order.js';
import { mustExist } from './damage.js';
import { parseStored } from './parse-stored.js';
import type { Repository } from './repository.js';
import { decodeObject, encodeObject } from './whole-object.js';

const RECORD_BYTES_MAX = 64 * 1024;
const RECORD_NAME = /^[a-z]+\/[\w.-]+\/\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{8}$/;

/** One kind of record, under one top-level name. */
export class ResultRecords<Result extends { readonly finishedAt: string }> {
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
