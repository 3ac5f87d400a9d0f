// The time zones of a database, from its backups, for a target that was given without one.
import { basename, dirname, join, relative } from 'node:path';
import { decodePath, isWithin } from '../io/path-bytes.js';
import { SAVED_CONFIG_DIRECTORY } from '../postgres/config-discovery.js';
import {
  BULK,
  type ConfigReader,
  effectiveSettings,
  includedByDirectory,
  readConfigTree,
} from '../postgres/config-tree.js';
import { AUTO_FILE } from '../postgres/seal.js';
import { ZONE_SETTINGS } from '../postgres/time-zones.js';
import { type RecoveryOptions, readTarget, type Target } from '../recovery/target.js';
import { DamageError, onlyDamage } from '../repository/damage.js';
import type { FileEntry } from '../repository/file-list.js';
import { ofSource, selectBackup } from '../repository/select-backup.js';
import { JointBackup } from './joint-backup.js';
import { JointBackups } from './joint-history.js';
import type { JointEntry } from './joint-list.js';
import type { Repositories } from './repositories.js';

/** What PostgreSQL uses where nothing sets a zone. */
const BUILT_IN_ZONE = 'GMT';

type Choice = { readonly source?: string | undefined; readonly backup?: string | undefined };

/** The target of a restore. It reads a backup only for a time that needs the database's zones. */
export async function settleTarget(repositories: Repositories, options: RecoveryOptions & Choice): Promise<Target> {
  return readTarget(options, typeof options.toTime === 'function' ? await zonesOf(repositories, options) : null);
}

/** By the backup that was named or else the newest, and past damage by those before it. */
async function zonesOf(repositories: Repositories, { source, backup }: Choice): Promise<readonly string[] | null> {
  const listed = await JointBackups.list(repositories);
  const selected = selectBackup(ofSource(listed.all, source), backup);
  const upToIt = listed.all.slice(0, listed.all.indexOf(selected) + 1);
  for (const one of upToIt.filter((earlier) => earlier.source === selected.source).reverse()) {
    const zones = await JointBackup.open(repositories, one, listed.holdersOf(one)).then(zonesIn).catch(onlyDamage);
    if (!(zones instanceof DamageError)) return zones;
  }
  return null;
}

async function zonesIn(backup: JointBackup): Promise<readonly string[] | null> {
  const { postgres } = backup.summary;
  if (!postgres) return [];
  const { config, timeZones } = postgres;
  const configured = config.configFile === null ? null : await configuredZones(backup, config.configFile);
  // The server's answer lacks its own zone where the role that took the backup has another.
  return (configured ?? timeZones) ? [...new Set([...(configured ?? []), ...(timeZones ?? [])])] : null;
}

/** Null if a file that might set them was not saved. */
async function configuredZones(backup: JointBackup, configFile: string): Promise<string[] | null> {
  let isComplete = true;
  const failures: unknown[] = [];
  const reader: ConfigReader = {
    ...(await savedFiles(backup, (error) => failures.push(error))),
    onUnreadable: () => {
      isComplete = false;
    },
  };
  const settings = effectiveSettings([
    await readConfigTree(configFile, 'settings', reader),
    await readConfigTree(join(backup.summary.dir, AUTO_FILE), 'settings', reader, { optional: true }),
  ]);
  if (failures.length > 0) throw failures[0];
  return isComplete ? ZONE_SETTINGS.map((name) => settings.get(name) ?? BUILT_IN_ZONE) : null;
}

/** The backup's files under the paths that its server knew. `onFailure` tells a failed read from an absent file. */
async function savedFiles(
  backup: JointBackup,
  onFailure: (error: unknown) => void,
): Promise<Pick<ConfigReader, 'locate' | 'store'>> {
  const files = new Map<string, JointEntry & FileEntry>();
  for await (const entry of backup.entries())
    if (entry.type === 'file' && !BULK.test(entry.path)) files.set(entry.path, entry);
  const { dir } = backup.summary;
  const placesOf = (path: string): string[] => [
    ...(isWithin(path, dir) ? [relative(dir, path) || '.'] : []),
    join(SAVED_CONFIG_DIRECTORY, path),
  ];
  return {
    locate: async (path) => path,
    store: {
      async text(path) {
        const file = placesOf(path).flatMap((place) => files.get(place) ?? [])[0];
        if (!file) throw Object.assign(new Error(`${path} is not in the backup`), { code: 'ENOENT' });
        const content = backup.read(file);
        content.catch(onFailure);
        return decodePath(await content);
      },
      async names(path) {
        const places = placesOf(path);
        const inside = [...files.keys()].filter((file) => places.includes(dirname(file)));
        return includedByDirectory([...new Set(inside.map((file) => basename(file)))]);
      },
    },
  };
}
