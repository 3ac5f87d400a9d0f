import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import {
  closeSync,
  existsSync,
  ftruncateSync,
  openSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import { initDataDirectory } from '../../../test/support/servers/data-directory.js';
import { successOf } from '../../../test/support/servers/processes.js';
import { makeOwnedScratch } from '../../../test/support/servers/scratch.js';
import { postgresProgram } from '../../../test/support/servers/tools.js';
import { benchDirectory, DATASET_POSTGRES_VERSION } from '../../datasets/dataset.js';
import { MIB } from '../../report/units.js';

export interface ExtremeSource {
  /** Returns its directory. */
  prepare(scratch: string): Promise<string>;
  /** Changes a small part of it, or of a restore of it, differently each time. */
  change(dir: string): void;
  /** Rejects unless `copy` is a faithful restore of it. */
  prove(dir: string, copy: string): Promise<void>;
}

const DATABASE_PATH = 'base/5';
const FIRST_RELATION = 10_000_000;
/** One file in this many has contents. */
const FILLED_EVERY = 10;
const CHANGED_EVERY = 1000;

const SPARSE_NAME = 'sparse';
const ISLANDS = 64;
/** Neither their length nor their places are multiples of a page. */
const ISLAND_BYTES = MIB + 1234;
/** A restore leaves holes in whole frames of 1 MiB, and an island can touch three. */
const ALLOCATED_BYTES_MAX = 4 * MIB * ISLANDS;
const BLOCK_BYTES = 512;

/** Hashes a file's size and its blocks that are not all zeros, with their places. Node.js has no SEEK_DATA. */
const SPARSE_DIGEST = `
import errno, hashlib, os, sys
fd = os.open(sys.argv[1], os.O_RDONLY)
digest, at = hashlib.sha256(b'%d' % os.fstat(fd).st_size), 0
while True:
    try: at = os.lseek(fd, at, os.SEEK_DATA)
    except OSError as error:
        if error.errno != errno.ENXIO: raise
        break
    block = os.pread(fd, 4096, at)
    if block.strip(b'\\0'): digest.update(b'%d:' % at + block)
    at += len(block)
print(digest.hexdigest())`;

/** A stopped cluster with `count` more files in one database, named as relations are. It is built on first use. */
export function crowdedCluster(count: number): ExtremeSource {
  const pathOf = (dir: string, number: number): string => join(dir, DATABASE_PATH, String(FIRST_RELATION + number));
  return {
    async prepare(scratch) {
      const dir = join(benchDirectory(), `postgresql-${DATASET_POSTGRES_VERSION}-files-${count}`);
      if (existsSync(dir)) return dir;
      console.error(`Building a cluster with ${count} more files in ${dir}, once`);
      const draft = await makeOwnedScratch('draft', scratch);
      await initDataDirectory(draft, { version: DATASET_POSTGRES_VERSION });
      for (let number = 0; number < count; number++) {
        writeFileSync(pathOf(draft, number), number % FILLED_EVERY === 0 ? `file ${number}\n` : '');
      }
      await successOf(spawn('sync', ['--file-system', draft]));
      renameSync(draft, dir);
      return dir;
    },
    change(dir) {
      for (let number = 0; number + 1 < count; number += CHANGED_EVERY) {
        writeFileSync(pathOf(dir, number), randomBytes(20));
        // Of these two, one goes and the other comes, so every run finds as many files.
        for (const path of [pathOf(dir, number + 1), pathOf(dir, count + number)]) {
          if (existsSync(path)) rmSync(path);
          else writeFileSync(path, randomBytes(10));
        }
      }
    },
    async prove(dir, copy) {
      await successOf(spawn('diff', ['--recursive', '--brief', join(dir, 'base'), join(copy, 'base')]));
      await successOf(spawn(postgresProgram(DATASET_POSTGRES_VERSION, 'pg_verifybackup'), ['--quiet', copy]));
    },
  };
}

/** A plain directory with one file of `bytes`, all holes but for some islands of noise. */
export function sparseFile(bytes: number): ExtremeSource {
  const spacing = Math.floor(bytes / ISLANDS) - 4321;
  const edit = (dir: string, flags: string, use: (fd: number) => void): void => {
    const fd = openSync(join(dir, SPARSE_NAME), flags);
    use(fd);
    closeSync(fd);
  };
  const put = (fd: number, data: Buffer, at: number): number => writeSync(fd, data, 0, data.length, at);
  const digestOf = async (dir: string): Promise<string> =>
    (await successOf(spawn('python3', ['-c', SPARSE_DIGEST, join(dir, SPARSE_NAME)]))).stdout;
  return {
    async prepare(scratch) {
      const dir = await makeOwnedScratch('source', scratch);
      edit(dir, 'wx', (fd) => {
        ftruncateSync(fd, bytes);
        for (let island = 0; island < ISLANDS; island++) put(fd, randomBytes(ISLAND_BYTES), island * spacing);
      });
      return dir;
    },
    change(dir) {
      edit(dir, 'r+', (fd) => {
        for (let island = 0; island < ISLANDS; island += 8) {
          put(fd, randomBytes(ISLAND_BYTES / 2), island * spacing);
          put(fd, Buffer.alloc(ISLAND_BYTES), (island + 1) * spacing);
          put(fd, randomBytes(ISLAND_BYTES), Math.floor((island + 2.5) * spacing));
        }
      });
    },
    async prove(dir, copy) {
      const allocatedBytes = statSync(join(copy, SPARSE_NAME)).blocks * BLOCK_BYTES;
      if (allocatedBytes > ALLOCATED_BYTES_MAX) throw new Error(`The restored file takes ${allocatedBytes} bytes`);
      if ((await digestOf(dir)) !== (await digestOf(copy))) throw new Error('The restored file has other contents');
    },
  };
}
