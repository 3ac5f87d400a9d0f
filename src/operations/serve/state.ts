// What a directory says of the `serve` or `mount` that is at work in it, for the same command after a crash.
import { open, readFile, rename } from 'node:fs/promises';
import { join } from 'node:path';
import * as v from 'valibot';
import { BackupError, hasCode } from '../../common/errors.js';
import { encodePath } from '../../common/paths.js';
import { syncDirectory } from '../../io/whole-file.js';

const NAME = 'state.json';
const Paths = v.pipe(v.array(v.string()), v.readonly());

/** A directory that the job found empty, or made. */
const Place = v.object({
  location: v.string(),
  /** The nearest that was there before. */
  existing: v.string(),
  before: v.object({ mode: v.number(), uid: v.number(), gid: v.number() }),
});
export type Place = v.InferOutput<typeof Place>;

const Fill = v.object({
  source: v.string(),
  backup: v.string(),
  version: v.number(),
  /** Of the data directory that was backed up. */
  formerDir: v.string(),
  /** All real paths. */
  tablespaces: v.pipe(v.array(v.object({ oid: v.number(), location: v.string() })), v.readonly()),
  points: Paths,
  reachesTime: v.string(),
  timeline: v.number(),
});
export type Fill = v.InferOutput<typeof Fill>;

const State = v.object({
  id: v.string(),
  /**
   * A `copy` or a `mount` holds nothing that is to last, and a fill is a `copy` until it has reached its target.
   * `filling` may have commits that are nowhere else. `filled` is an ordinary cluster.
   */
  phase: v.picklist(['copy', 'mount', 'filling', 'filled']),
  /** The directory itself comes first. */
  places: v.pipe(v.array(Place), v.minLength(1), v.readonly()),
  /** Those that it has set, and is to take away. */
  pins: v.pipe(v.array(v.object({ url: v.string(), source: v.string(), backup: v.string() })), v.readonly()),
  fill: v.optional(Fill),
});
export type State = v.InferOutput<typeof State>;

/** Null if it was never written. */
export async function readState(ownDir: string): Promise<State | null> {
  const path = join(ownDir, NAME);
  try {
    return v.parse(State, JSON.parse(await readFile(encodePath(path), 'utf8')));
  } catch (cause) {
    if (hasCode(cause, 'ENOENT')) return null;
    throw new BackupError('TARGET_NOT_EMPTY', `cannot go on from ${path}: it is damaged, or of another release`, {
      hint: 'use the release that wrote it, or choose another directory',
      cause,
    });
  }
}

export async function writeState(ownDir: string, state: State): Promise<void> {
  const [path, draft] = [NAME, `${NAME}.new`].map((name) => encodePath(join(ownDir, name))) as [Buffer, Buffer];
  const file = await open(draft, 'w');
  try {
    // pg_basebackup fails on a file that the server cannot read.
    await file.chmod(0o644);
    await file.writeFile(`${JSON.stringify(state, null, 2)}\n`);
    await file.sync();
  } finally {
    await file.close();
  }
  await rename(draft, path);
  await syncDirectory(ownDir);
}
