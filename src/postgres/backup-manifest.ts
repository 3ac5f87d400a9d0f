import { isUtf8 } from 'node:buffer';
import { createHash } from 'node:crypto';
import { endianness } from 'node:os';
import { encodePath } from '../common/paths.js';
import type { ClusterInfo } from './cluster-info.js';
import { factsOf } from './versions.js';
import { parseLsn } from './wal/lsn.js';

/**
 * Writes PostgreSQL's `backup_manifest`, for `pg_verifybackup`. Call `start`, `file` for each file in any order, then
 * `end`; each returns the next text of the manifest.
 */
export class BackupManifestEncoder {
  readonly #cluster: ClusterInfo;
  readonly #digest = createHash('sha256');
  #separator = '\n';

  constructor(cluster: ClusterInfo) {
    this.#cluster = cluster;
  }

  start(): string {
    const { version, systemId } = this.#cluster;
    const header = factsOf(version).manifestVersion === 2 ? `2,\n"System-Identifier": ${systemId}` : '1';
    return this.#hashed(`{ "PostgreSQL-Backup-Manifest-Version": ${header},\n"Files": [`);
  }

  /** Returns no text for what a manifest never lists: WAL, and itself. */
  file(file: { readonly path: string; readonly size: number; readonly mtime: Date; readonly crc32c: number }): string {
    if (file.path.startsWith('pg_wal/') || file.path === 'backup_manifest') return '';
    const bytes = encodePath(file.path);
    const path = isUtf8(bytes) ? `"Path": ${JSON.stringify(file.path)}` : `"Encoded-Path": "${bytes.toString('hex')}"`;
    // A file system can hold times that no date can.
    const modified = (Number.isNaN(file.mtime.getTime()) ? new Date(0) : file.mtime)
      .toISOString()
      .replace('T', ' ')
      .replace(/\.\d+Z$/, ' GMT');
    // PostgreSQL prints the CRC as it lies in memory.
    const checksum = Buffer.alloc(4);
    checksum[`writeUInt32${endianness()}`](file.crc32c >>> 0);
    const text =
      `${this.#separator}{ ${path}, "Size": ${file.size}, "Last-Modified": "${modified}", ` +
      `"Checksum-Algorithm": "CRC32C", "Checksum": "${checksum.toString('hex')}" }`;
    this.#separator = ',\n';
    return this.#hashed(text);
  }

  end(): string {
    const { timeline, startLsn, stopLsn } = this.#cluster;
    // A stopped cluster has no WAL to replay, and pg_waldump fails on a range that holds no record.
    const range =
      parseLsn(startLsn) < parseLsn(stopLsn)
        ? `{ "Timeline": ${timeline}, "Start-LSN": "${startLsn}", "End-LSN": "${stopLsn}" }\n`
        : '';
    const text = this.#hashed(`\n],\n"WAL-Ranges": [\n${range}],\n`);
    return `${text}"Manifest-Checksum": "${this.#digest.digest('hex')}"}\n`;
  }

  #hashed(text: string): string {
    this.#digest.update(text);
    return text;
  }
}
