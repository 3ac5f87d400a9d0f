// The seal keeps a restored copy from acting as the original. It is a pair of lines in postgresql.auto.conf for each
// setting that it holds: the setting, and right after it a mark whose value is the original's. ALTER SYSTEM keeps such a
// pair, and any line of the original's before it. Setting the same name again parts the pair, and so ends the hold.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileError, hasCode } from '../errors.js';
import { decodePath, encodePath } from '../io/path-bytes.js';
import { formatSetting, isOff, parseSetting } from './config-syntax.js';
import { mayHaveSubscriptions } from './subscription-catalog.js';

export const AUTO_FILE = 'postgresql.auto.conf';
/** Around what a restore adds to that file, until ALTER SYSTEM drops the comments. */
export const BLOCK_START = '# Begin settings added by direct-backup restore\n';
export const BLOCK_END = '# End settings added by direct-backup restore\n';

/** Neither archive_command nor archive_library runs without the first. Both take a restart. */
export const SEALED_SETTINGS = {
  archive_mode: { sealed: 'off', usual: 'off' },
  max_logical_replication_workers: { sealed: '0', usual: '4' },
} as const;
export type SealedSetting = keyof typeof SEALED_SETTINGS;

const MARK_PREFIX = 'direct_backup.sealed_';

/** What the seal of a restored copy still holds back. */
export interface Seal {
  /** The original archived, and the seal keeps this copy from it. */
  readonly holdsArchiving: boolean;
  /** The cluster has subscriptions, as far as its files show, and the seal keeps them from running. */
  readonly holdsSubscriptions: boolean;
  /** Nobody has turned archiving on since the restore, so its WAL is a copy's, whether the original archived or not. */
  readonly hasOwnWal: boolean;
}

/** One setting of a seal. Lines count from 0. */
export interface Hold {
  readonly name: SealedSetting;
  /** The seal's own line for it. Null once somebody has set it anew. */
  readonly line: number | null;
  /** Null in a copy from before there were marks, which only the comments around the line give away. */
  readonly markLine: number | null;
  /** What the original ran with, if that is known. */
  readonly original: string | null;
  /** The file's last word on the setting is the sealed value, whoever wrote that. */
  readonly isInForce: boolean;
}

/** Null when `dir` is no sealed copy. It reads a few small files, and says what they will do at the next start. */
export async function readSeal(dir: string): Promise<Seal | null> {
  const holds = findHolds(await readAutoFile(dir)).filter(({ isInForce }) => isInForce);
  if (holds.length === 0) return null;
  const changes = (setting: SealedSetting): boolean =>
    holds.some(({ name, original }) => name === setting && (original === null || !isOff(original)));
  return {
    holdsArchiving: changes('archive_mode'),
    holdsSubscriptions: changes('max_logical_replication_workers') && (await mayHaveSubscriptions(dir)),
    hasOwnWal: holds.some(({ name }) => name === 'archive_mode'),
  };
}

/** In the encoding of `decodePath`. Empty when there is none. */
export async function readAutoFile(dir: string): Promise<string> {
  const path = join(dir, AUTO_FILE);
  return readFile(encodePath(path)).then(decodePath, (error: unknown) =>
    hasCode(error, 'ENOENT', 'ENOTDIR') ? '' : Promise.reject(fileError(error, `read ${path}`)),
  );
}

/** The lines that hold one setting, given what the original's files set. */
export function formatHold(name: SealedSetting, original: ReadonlyMap<string, string>): string {
  const { sealed, usual } = SEALED_SETTINGS[name];
  return formatSetting(name, sealed) + formatSetting(MARK_PREFIX + name, original.get(name) ?? usual);
}

export function findHolds(autoText: string): Hold[] {
  const lines = linesOf(autoText);
  const settings = lines.flatMap((text, line) => {
    const setting = parseSetting(text);
    return setting ? [{ ...setting, line }] : [];
  });
  return (Object.keys(SEALED_SETTINGS) as SealedSetting[]).flatMap((name): Hold[] => {
    const isSealed = (setting: (typeof settings)[number] | undefined): boolean =>
      setting?.name === name && isOff(setting.value);
    const isInForce = isSealed(settings.findLast((setting) => setting.name === name));
    const marked = settings.flatMap((mark, index): Hold[] => {
      if (mark.name !== MARK_PREFIX + name) return [];
      const before = settings[index - 1];
      const line = before && isSealed(before) ? before.line : null;
      return [{ name, line, markLine: mark.line, original: mark.value, isInForce }];
    });
    if (marked.length > 0 || name !== 'archive_mode') return marked;
    const [start, end] = [lines.lastIndexOf(BLOCK_START), lines.lastIndexOf(BLOCK_END)];
    const unmarked = settings.find(
      (setting) => isSealed(setting) && start >= 0 && start < setting.line && setting.line < end,
    );
    return unmarked ? [{ name, line: unmarked.line, markLine: null, original: null, isInForce }] : [];
  });
}

export function linesOf(text: string): string[] {
  return text.split(/(?<=\n)/);
}
