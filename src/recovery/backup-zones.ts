// The time zones of a database, from its backups, for a target that was given without one.
import { basename, dirname, join, relative } from 'node:path';
import { decodePath, isWithin } from '../common/paths.js';
import { MirroredBackup } from '../mirrors/backup.js';
import type { MirroredEntry } from '../mirrors/file-list.js';
import type { Repositories } from '../mirrors/first-answer.js';
import { MirroredBackups } from '../mirrors/history.js';
import { ZONE_SETTINGS } from '../postgres/client/time-zones.js';
import { SAVED_CONFIG_DIRECTORY } from '../postgres/config/discovery.js';
import { BULK, type ConfigStore, includedByDirectory, readSettings } from '../postgres/config/tree.js';
import { DamageError, onlyDamage } from '../repository/format/damage.js';
import { ofSource, selectBackup } from '../repository/select-backup.js';
import type { FileEntry } from '../repository/spans/file-list.js';
import type { PlanOptions } from './plan-recovery.js';
import { readTarget, type Target } from './target.js';

/** What PostgreSQL uses where nothing sets a zone. */
const BUILT_IN_ZONE = 'GMT';

/** The target of a restore. It reads a backup only for a time that needs the database's zones. */
export async function settleTarget(repositories: Repositories, options: PlanOptions): Promise<Target> {
  return readTarget(options, typeof options.toTime === 'function' ? await zonesOf(repositories, options) : null);
}

/** By the backup that was named or else the newest, and past damage by those before it. */
export async function zonesOf(
  repositories: Repositories,
  { source, backup }: PlanOptions,
): Promise<readonly string[] | null> {
  const listed = await MirroredBackups.list(repositories);
  const selected = selectBackup(ofSource(listed.all, source), backup);
  const upToIt = listed.all.slice(0, listed.all.indexOf(selected) + 1);
  for (const one of upToIt.filter((earlier) => earlier.source === selected.source).reverse()) {
    const zones = await MirroredBackup.open(repositories, one, listed.holdersOf(one)).then(zonesIn).catch(onlyDamage);
    if (!(zones instanceof DamageError)) return zones;
  }
  return null;
}

async function zonesIn(backup: MirroredBackup): Promise<readonly string[] | null> {
  const { postgres } = backup.summary;
  if (!postgres) return [];
  const { config, timeZones } = postgres;
  const configured = config.configFile === null ? null : await configuredZones(backup, config.configFile);
  // The server's answer lacks its own zone where the role that took the backup has another.
  return (configured ?? timeZones) ? [...new Set([...(configured ?? []), ...(timeZones ?? [])])] : null;
}

/** Null if a file that might set them was not saved. */
async function configuredZones(backup: MirroredBackup, configFile: string): Promise<string[] | null> {
  const failures: unknown[] = [];
  const store = await savedFiles(backup, (error) => failures.push(error));
  const { settings, isComplete } = await readSettings(configFile, backup.summary.dir, store);
  if (failures.length > 0) throw failures[0];
  return isComplete ? ZONE_SETTINGS.map((name) => settings.get(name) ?? BUILT_IN_ZONE) : null;
}

/** The backup's files under the paths that its server knew. `onFailure` tells a failed read from an absent file. */
async function savedFiles(backup: MirroredBackup, onFailure: (error: unknown) => void): Promise<ConfigStore> {
  const files = new Map<string, MirroredEntry & FileEntry>();
  for await (const entry of backup.entries())
    if (entry.type === 'file' && !BULK.test(entry.path)) files.set(entry.path, entry);
  const { dir } = backup.summary;
  const placesOf = (path: string): string[] => [
    ...(isWithin(path, dir) ? [relative(dir, path) || '.'] : []),
    join(SAVED_CONFIG_DIRECTORY, path),
  ];
  return {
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
  };
}
