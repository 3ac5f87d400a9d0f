import { createHmac, randomBytes } from 'node:crypto';
import * as v from 'valibot';
import type { MasterKey } from '../../codec/cipher.js';
import { newerFormat } from './damage.js';
import { Count, checkedText, parseStored, withChecksum } from './json.js';
import { FORMAT_VERSION, MARKER_NAME } from './layout.js';

export const MARKER_BYTES_MAX = 64 * 1024;
export const MEND_HINT = 'run `direct-backup init` with the same --repo, and its key if it has one, to write it again';

const CIPHER = 'aes-256-gcm';
const CHECK_LABEL = 'direct-backup repository\0';

// Every format keeps `format` and the checksum, so that a newer repository is never mistaken for a damaged one.
const AnyMarker = v.looseObject({ format: Count, cipher: v.optional(v.unknown()) });
const EncryptedMarker = v.object({
  id: v.pipe(v.string(), v.regex(/^[0-9a-f]{32}$/)),
  keyCheck: v.string(),
});

export type Encryption = v.InferOutput<typeof EncryptedMarker>;

export function newRepositoryId(): string {
  return randomBytes(16).toString('hex');
}

/** The object whose presence makes a place a repository. It is plain JSON, readable without this program. */
export function newMarker(id = newRepositoryId(), key: MasterKey | null = null): Buffer {
  const cipher = key ? { cipher: CIPHER, keyCheck: keyCheckOf(key, id) } : { cipher: null };
  return withChecksum({ format: FORMAT_VERSION, id, ...cipher });
}

/** Null for a plain repository. */
export function checkMarker(url: string, stored: Buffer): Encryption | null {
  const text = checkedText(MARKER_NAME, stored, `move it away, then ${MEND_HINT}`);
  const { format, cipher } = parseStored(MARKER_NAME, AnyMarker, text);
  if (format === FORMAT_VERSION && cipher === null) return null;
  if (format === FORMAT_VERSION && cipher === CIPHER) return parseStored(MARKER_NAME, EncryptedMarker, text);
  throw newerFormat(`the repository ${url}`, format === FORMAT_VERSION ? 'a cipher' : `format ${format}`);
}

/** Shows that `key` is the master key of the repository `id`, and nothing else about it. */
export function keyCheckOf(key: MasterKey, id: string): string {
  return createHmac('sha256', key).update(CHECK_LABEL).update(id).digest('hex');
}
