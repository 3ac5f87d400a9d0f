// What `status` keeps on this host from one run to the next, so that it need not ask a store for the same again.
import { randomUUID } from 'node:crypto';
import { readdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { deserialize, serialize } from 'node:v8';
import { crc32c } from '../common/crc32c.js';
import { hostStatePath, makeStateDirectory } from './host-state.js';

const BYTES_MAX = 64 * 2 ** 20;
const UNUSED_MS_MAX = 30 * 24 * 3600_000;
/** So that in time an object is read again even if its size and date stay as they are. */
const REREAD_EACH_RUN = 4;
/** A store's dates have whole seconds, so an object that is replaced at once can keep its date. */
const SETTLED_MS = 2000;
const CRC_BYTES = 4;

interface Entries {
  /** The starts of objects as they are stored, so as secret as those. Those read longest ago come first. */
  readonly starts: Map<string, Buffer>;
  /** What listings showed, which is no secret from the store either. */
  readonly notes: Map<string, unknown>;
}

/** It holds only what the last run used. If it is lost, damaged or cannot be written, that costs only time. */
export class HostCache {
  readonly #path: string | null;
  readonly #earlier: Entries;
  readonly #used: Entries = { starts: new Map(), notes: new Map() };
  readonly #calls = new Map<string, Promise<unknown>>();

  /** Each `key` has its own. */
  static async load(key: string): Promise<HostCache> {
    let path: string | null = null;
    try {
      path = hostStatePath('cache', key);
      const stored = await readFile(path);
      const body = stored.subarray(CRC_BYTES);
      const { starts, notes }: Entries = stored.readUInt32LE(0) === crc32c(body) && deserialize(body);
      return new HostCache(path, { starts: new Map([...starts].slice(REREAD_EACH_RUN)), notes: new Map([...notes]) });
    } catch {
      return new HostCache(path, { starts: new Map(), notes: new Map() });
    }
  }

  private constructor(path: string | null, earlier: Entries) {
    this.#path = path;
    this.#earlier = earlier;
  }

  /** The start of an object that was just listed, decoded. What `decode` refuses is not kept. */
  async startOf<Value>(
    { name, bytes, modifiedAt }: { readonly name: string; readonly bytes: number; readonly modifiedAt: Date },
    read: () => Promise<Buffer>,
    decode: (start: Buffer) => Value,
  ): Promise<Value> {
    const key = `${name} ${bytes} ${modifiedAt.getTime()}`;
    const start = this.#used.starts.get(key) ?? this.#earlier.starts.get(key) ?? Buffer.from(await read());
    const value = decode(start);
    if (Math.abs(Date.now() - modifiedAt.getTime()) > SETTLED_MS) this.#used.starts.set(key, start);
    return value;
  }

  /** What the last run kept under `key`. */
  recall<Value>(key: string): Value | undefined {
    return this.#earlier.notes.get(key) as Value | undefined;
  }

  keep(key: string, value: unknown): void {
    this.#used.notes.set(key, value);
  }

  /** Makes a call once in this run. */
  once<Value>(key: string, call: () => Promise<Value>): Promise<Value> {
    if (!this.#calls.has(key)) this.#calls.set(key, call());
    return this.#calls.get(key) as Promise<Value>;
  }

  async save(): Promise<void> {
    if (this.#path === null) return;
    const { starts, notes } = this.#used;
    const order = new Set([...[...this.#earlier.starts.keys()].filter((key) => starts.has(key)), ...starts.keys()]);
    let bytes = serialize(notes).length;
    const fitting = [...order].filter((key) => {
      bytes += key.length + (starts.get(key)?.length ?? 0);
      return bytes <= BYTES_MAX;
    });
    const body = serialize({ starts: new Map(fitting.map((key) => [key, starts.get(key)])), notes });
    const crc = Buffer.alloc(CRC_BYTES);
    crc.writeUInt32LE(crc32c(body));
    const [directory, draft] = [dirname(this.#path), `${this.#path}.${randomUUID()}`];
    try {
      await makeStateDirectory(directory);
      await writeFile(draft, Buffer.concat([crc, body]), { mode: 0o600 });
      await rename(draft, this.#path);
      for (const name of await readdir(directory)) {
        const path = join(directory, name);
        if (Date.now() - (await stat(path)).mtimeMs > UNUSED_MS_MAX) await rm(path);
      }
    } catch {
      await rm(draft, { force: true }).catch(() => {});
    }
  }
}
