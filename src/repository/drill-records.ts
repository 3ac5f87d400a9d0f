import { randomBytes } from 'node:crypto';
import * as v from 'valibot';
import { FrameCodec } from '../codec/frame-codec.js';
import { mustExist } from './damage.js';
import { Time } from './fields.js';
import { drillsPrefix } from './layout.js';
import { parseStored } from './parse-stored.js';
import type { Repository } from './repository.js';
import { decodeObject, encodeObject } from './whole-object.js';

const RECORD_BYTES_MAX = 64 * 1024;
const PROBLEM_CHARACTERS_MAX = 2000;
const RECORD_NAME = /^drills\/[\w.-]+\/\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{8}$/;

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

const Stored = v.object({
  backup: v.string(),
  startedAt: Time,
  finishedAt: Time,
  ok: v.boolean(),
  restoreSeconds: v.number(),
  recoverySeconds: v.number(),
  host: v.string(),
  problem: v.nullable(v.string()),
});

/** Each record is a new object, so this needs no right to overwrite or delete. */
export async function recordDrill(repository: Repository, source: string, record: DrillRecord): Promise<void> {
  const { storage, signal, key } = repository;
  const time = new Date(record.finishedAt).toISOString().replace(/[-:]/g, '');
  const name = `${drillsPrefix(source)}${time}-${randomBytes(4).toString('hex')}`;
  const stored = v.parse(Stored, { ...record, problem: record.problem?.slice(0, PROBLEM_CHARACTERS_MAX) ?? null });
  const object = encodeObject(name, key, [Buffer.from(JSON.stringify(stored))], new FrameCodec());
  await storage.put(name, object, { signal, exclusive: true });
}

/** The drill that finished last, whether or not it passed. */
export async function latestDrill(repository: Repository, source: string): Promise<DrillRecord | null> {
  const { storage, signal } = repository;
  let latest = '';
  for await (const { name } of storage.list(drillsPrefix(source), { signal }))
    if (name > latest && isDrillRecord(name)) latest = name;
  return latest === '' ? null : readDrill(repository, latest);
}

export function isDrillRecord(name: string): boolean {
  return RECORD_NAME.test(name);
}

export async function readDrill({ storage, signal, key }: Repository, name: string): Promise<DrillRecord> {
  const object = await mustExist(name, storage.get(name, { signal, maxBytes: RECORD_BYTES_MAX }));
  const frames = [...decodeObject(name, key, object, new FrameCodec(), RECORD_BYTES_MAX)];
  return parseStored(name, Stored, Buffer.concat(frames).toString());
}
