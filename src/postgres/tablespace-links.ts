import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { BackupError } from '../common/errors.js';
import { linkStatus, linkTarget, listNames, realPath } from '../common/live-files.js';
import type { Tablespace } from './cluster-info.js';
import type { DataDirectory } from './data-directory.js';
import { tablespaceOid } from './file-classes.js';

/** DROP TABLESPACE removes the version directory just before the link. */
const DROP_GRACE_MS = 1000;

/** The links in pg_tblspc now, each with the location that it spells, which may itself be a link. */
export function tablespaceLinks(dir: string): Tablespace[] {
  const parent = join(dir, 'pg_tblspc');
  return (listNames(parent) ?? []).flatMap((name) => {
    const oid = tablespaceOid(`pg_tblspc/${name}`);
    const link = join(parent, name);
    const target = oid !== null && linkStatus(link)?.isSymbolicLink() ? linkTarget(link) : null;
    return oid === null || target === null ? [] : { oid, location: resolve(parent, target) };
  });
}

/** The real locations that the links in pg_tblspc lead to now. */
export function linkedTablespaces(dir: string): string[] {
  return tablespaceLinks(dir).flatMap(({ oid }) => realPath(join(dir, `pg_tblspc/${oid}`)) ?? []);
}

/** Other major versions can share a tablespace's location; only this subdirectory is the cluster's. */
export function versionDirectoryName({ version, control }: DataDirectory): string {
  return `PG_${version}_${control.catalogVersion}`;
}

/** Fails if a tablespace that still has its link has no files now, or is among those that a walk has `missed`. */
export async function requireTablespaces(cluster: DataDirectory, missed: ReadonlySet<number>): Promise<void> {
  const name = versionDirectoryName(cluster);
  const absent = (): Tablespace[] =>
    tablespaceLinks(cluster.dir).filter(
      ({ oid }) => missed.has(oid) || realPath(join(cluster.dir, `pg_tblspc/${oid}`, name)) === null,
    );
  const suspects = new Set(absent().map(({ oid }) => oid));
  if (suspects.size === 0) return;
  await sleep(DROP_GRACE_MS);
  const lost = absent().find(({ oid }) => suspects.has(oid));
  if (!lost) return;
  throw new BackupError('PATH_NOT_FOUND', `cannot back up tablespace ${lost.oid}: ${lost.location} has no ${name}`, {
    hint: `mount its volume; if pg_tablespace no longer lists it, remove the link ${cluster.dir}/pg_tblspc/${lost.oid}`,
  });
}
