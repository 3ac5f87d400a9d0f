// This folder is a reader written from docs/internals/format.md alone. It must use none of the product's code.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { checkedJson, hash } from './checksums.js';
import { unlock } from './encryption.js';
import { decode, type Frame, framesOf } from './envelope.js';

export type Extent = [pack: string, offset: number, bytes: number];

/** A directory repository, held in memory. */
export class Repository {
  readonly objects: Map<string, Buffer>;
  readonly master: Buffer | undefined;

  constructor(dir: string, secret?: Buffer) {
    this.objects = objectsIn(dir);
    const { format, cipher } = checkedJson(this.objects.get('direct-backup.json'));
    assert.equal(format, 1);
    assert([null, 'aes-256-gcm'].includes(cipher));
    this.master = cipher ? unlock(this.objects, secret).master : undefined;
  }

  names(prefix: string): string[] {
    return [...this.objects.keys()].filter((name) => name.startsWith(prefix));
  }

  frames(name: string, start?: number, end?: number): Frame[] {
    assert(this.objects.has(name), `${name} is missing`);
    return framesOf(name, this.objects.get(name), this.master, start, end);
  }

  /** The plain bytes of each frame of an object that is read from its start. */
  read(name: string): Buffer[] {
    const frames = this.frames(name);
    assert.equal(
      frames.findIndex((frame) => frame.isLast),
      frames.length - 1,
    );
    return frames.map(decode);
  }

  extent(kind: 'data' | 'meta', source: string, [pack, offset, bytes]: Extent): Frame[] {
    return this.frames(`${kind}/${source}/${pack.slice(0, 2)}/${pack}`, offset, offset + bytes);
  }

  /** Each source's backups, oldest first. */
  backups() {
    return this.names('backups/').map((name) => {
      const [summary, ...contents] = this.read(name);
      return {
        source: name.split('/')[1],
        summary: JSON.parse(String(summary)),
        contents: JSON.parse(String(Buffer.concat(contents))),
      };
    });
  }

  /** The archive of a source. */
  wal(source: string) {
    return this.names(`wal/${source}/`).map((object) => {
      const [first, ...rest] = this.read(object);
      const [about, bytes] = [JSON.parse(String(first)), Buffer.concat(rest)];
      assert.deepEqual([bytes.length, hash(bytes).toString('hex')], [about.bytes, about.hash], object);
      return { name: object.split('/').at(-1), about, bytes };
    });
  }

  /** The beginning of a segment, from the run of pieces that reaches furthest. */
  streamed(source: string, major: number, segment: string): Buffer {
    const pieces = this.names(`stream/${source}/${major}/${segment}/`)
      .map((object) => {
        const [start, end, run] = object.split('/').at(-1).split(/[-.]/);
        return { object, start: Number(start), end: Number(end), run };
      })
      .sort((a, b) => a.end - b.end);
    const last = pieces.at(-1);
    const bytes = Buffer.alloc(last.end);
    for (const { object, start } of pieces.filter(({ run }) => run === last.run))
      Buffer.concat(this.read(object).slice(1)).copy(bytes, start);
    assert.equal(createHash('sha256').update(bytes).digest('hex'), JSON.parse(String(this.read(last.object)[0])).hash);
    return bytes;
  }
}

export type Backup = ReturnType<Repository['backups']>[number];

/** By name, in order. */
export function objectsIn(dir: string): Map<string, Buffer> {
  const names = readdirSync(dir, { recursive: true, encoding: 'utf8' })
    .filter((name) => statSync(join(dir, name)).isFile() && !/(^|\/)\.direct-backup-/.test(name))
    .sort();
  return new Map(names.map((name) => [name, readFileSync(join(dir, name))]));
}
