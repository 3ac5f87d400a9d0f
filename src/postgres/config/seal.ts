// The seal keeps a restored copy from acting as the original. It is a pair of lines in postgresql.auto.conf for each
// setting that it holds: the setting, and right after it a mark whose value is the original's. ALTER SYSTEM keeps such a
// pair, and any line of the original's before it. Setting the same name again parts the pair, and so ends the hold.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileError, hasCode } from '../../common/errors.js';
import { decodePath, encodePath } from '../../common/paths.js';
import { shellWord } from '../../common/text.js';
import { mayHaveSubscriptions } from '../subscription-catalog.js';
import { isOff, parseSetting, type Setting } from './syntax.js';

export const AUTO_FILE = 'postgresql.auto.conf';
/** Around what a restore adds to that file, until ALTER SYSTEM drops the comments. */
export const BLOCK_START = '# Begin settings added by direct-backup restore\n';
export const BLOCK_END = '# End settings added by direct-backup restore\n';

/** Neither archive_command nor archive_library runs without the first. Both take a restart. */
const SEALED_SETTINGS = {
  archive_mode: { sealed: 'off', usual: 'off' },
  max_logical_replication_workers: { sealed: '0', usual: '4' },
} as const;
export type SealedSetting = keyof typeof SEALED_SETTINGS;
export const SEALED_NAMES = Object.keys(SEALED_SETTINGS) as SealedSetting[];

const MARK_PREFIX = 'direct_backup.sealed_';
const CLASH_MARK = `${MARK_PREFIX}wal_clashes`;

/** What the seal of a restored copy still holds back. */
export interface Seal {
  /** The original archived, and the seal keeps this copy from it. */
  readonly holdsArchiving: boolean;
  /** The cluster has subscriptions, as far as its files show, and the seal keeps them from running. */
  readonly holdsSubscriptions: boolean;
  /** Nobody has turned archiving on since the restore, so its WAL is a copy's, whether the original archived or not. */
  readonly hasOwnWal: boolean;
}

/** One setting of a seal. */
export interface Hold {
  readonly name: SealedSetting;
  /** The seal's own lines, counted from 0. Taken away in this order, they leave a hold until the last. */
  readonly lines: readonly number[];
  /** The first of them is the setting: nobody has set that anew. */
  readonly isIntact: boolean;
  /** The file's last word on the setting is the sealed value, whoever wrote that. */
  readonly isInForce: boolean;
  /** What the original ran with. Null in a copy from before there were marks, which only the block gives away. */
  readonly original: string | null;
  /** The archive has other WAL where this cluster's would go. A further mark says so. */
  readonly walClashes: boolean;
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

/** The settings that make up one hold, in order, given what the original's files set. */
export function holdSettings(
  name: SealedSetting,
  original: ReadonlyMap<string, string>,
  walClashes: boolean,
): [name: string, value: string][] {
  const settings: [string, string][] = [
    [name, SEALED_SETTINGS[name].sealed],
    [MARK_PREFIX + name, settingIn(original, name)],
  ];
  return walClashes && name === 'archive_mode' ? [...settings, [CLASH_MARK, 'on']] : settings;
}

/** What a server runs with, given all that its files set. */
export function settingIn(settings: ReadonlyMap<string, string>, name: SealedSetting): string {
  return settings.get(name) ?? SEALED_SETTINGS[name].usual;
}

export function findHolds(autoText: string): Hold[] {
  const texts = linesOf(autoText);
  const settings = texts.flatMap((text, line) => {
    const setting = parseSetting(text);
    return setting ? [{ ...setting, line }] : [];
  });
  return SEALED_NAMES.flatMap((name): Hold[] => {
    const isSealed = (setting: Setting | undefined): boolean => setting?.name === name && isOff(setting.value);
    const isInForce = isSealed(settings.findLast((setting) => setting.name === name));
    const marked = settings.flatMap((mark, index): Hold[] => {
      if (mark.name !== MARK_PREFIX + name) return [];
      const isIntact = isSealed(settings[index - 1]);
      const walClashes = settings[index + 1]?.name === CLASH_MARK;
      const own = [isIntact ? settings[index - 1] : undefined, walClashes ? settings[index + 1] : undefined, mark];
      const lines = own.flatMap((setting) => setting?.line ?? []);
      return [{ name, lines, isIntact, isInForce, original: mark.value, walClashes }];
    });
    if (marked.length > 0 || name !== 'archive_mode' || !texts.includes(BLOCK_START)) return marked;
    const [start, end] = [texts.lastIndexOf(BLOCK_START), texts.lastIndexOf(BLOCK_END)];
    return settings
      .filter((setting) => isSealed(setting) && start < setting.line && setting.line < end)
      .map(({ line }) => ({ name, lines: [line], isIntact: true, isInForce, original: null, walClashes: false }));
  });
}

/** Those of a file's lines, or of what was made of each, that belong to none of these holds. */
export function withoutHolds<Line>(lines: readonly Line[], holds: readonly Hold[]): Line[] {
  return lines.filter((_, line) => !holds.some((hold) => hold.lines.includes(line)));
}

export function linesOf(text: string): string[] {
  return text.split(/(?<=\n)/);
}

/** What turns the copy in `dir` into the original, for a shell. */
export function adoptCommandFor(dir: string): string {
  return `direct-backup adopt ${shellWord(dir)}`;
}
