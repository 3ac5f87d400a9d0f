import * as v from 'valibot';
import { hash128 } from '../../codec/hash.js';
import { usageError } from '../../common/errors.js';
import { encodePath } from '../../common/paths.js';

const NAME = /^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$/;

export const SourceIdentity = v.object({
  /** What keeps this source's objects apart from others': `<identifier>` or `<identifier>.<name>`. */
  id: v.string(),
  name: v.nullable(v.pipe(v.string(), v.regex(NAME))),
});
export type SourceIdentity = v.InferOutput<typeof SourceIdentity>;

export function checkSourceName(name: string | undefined): void {
  if (name === undefined || NAME.test(name)) return;
  throw usageError(
    `${JSON.stringify(name)} cannot name a source`,
    'use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or a digit',
  );
}

/** A cluster is known by its system identifier, and a plain directory by its host and real path. */
export function identifySource(
  source: { readonly systemId: string | null; readonly dir: string },
  host: string,
  name: string | undefined,
): SourceIdentity {
  const identifier = source.systemId ?? `dir-${hash128(encodePath(`${host}\0${source.dir}`)).toString('hex', 0, 8)}`;
  return { id: name === undefined ? identifier : `${identifier}.${name}`, name: name ?? null };
}

export function isClusterSource(id: string): boolean {
  return !id.startsWith('dir-');
}

/** Those of `ids` that `wanted` picks: the one it spells out, else all with that name or identifier. */
export function matchSources(ids: readonly string[], wanted: string): string[] {
  if (ids.includes(wanted)) return [wanted];
  return ids.filter((id) => id.startsWith(`${wanted}.`) || id.slice(id.indexOf('.') + 1) === wanted);
}
