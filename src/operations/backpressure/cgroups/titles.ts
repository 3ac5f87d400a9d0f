// What a PostgreSQL process is, by the title that it gives itself: "postgres: ", any cluster_name, and then its role.
import { VERSIONS } from '../../../postgres/versions.js';

const DEFAULT_PREFIX = 'postgres: ';
const IMMUNE_ROLES = [
  'archiver',
  'checkpointer',
  'background writer',
  'walwriter',
  ...new Set([...VERSIONS.values()].map(({ loggerTitle }) => loggerTitle)),
  'stats collector',
  'walsummarizer',
  'io worker',
  'startup',
  'walreceiver',
  'slotsync worker',
  'logical replication launcher',
];
/** A connection: its user and database, which may be any text, its client's address, and what it is doing. */
const CONNECTION = /^(.+) (?:\[local\]|\S+\((\d+)\))(?: |$)/s;

export type Title =
  | { readonly kind: 'server'; readonly role: string; readonly isImmune: boolean }
  | {
      readonly kind: 'connection';
      /** Its user and its database, with a space between. */
      readonly who: string;
      /** The client's TCP port; null on a Unix socket. */
      readonly port: number | null;
    }
  | { readonly kind: 'parallel worker'; readonly leader: number }
  | { readonly kind: 'untitled' };

/** What the titles of a postmaster's children begin with. It takes the checkpointer and one other to tell. */
export function prefixOf(titles: readonly string[]): string {
  const [first = DEFAULT_PREFIX, ...others] = titles.filter((title) => title.startsWith(DEFAULT_PREFIX));
  let length = first.length;
  for (const title of others) while (!title.startsWith(first.slice(0, length))) length--;
  return first.slice(0, first.lastIndexOf(': ', length - 2) + 2);
}

export function parseTitle(title: string, prefix: string): Title {
  if (!title.startsWith(prefix)) return { kind: 'untitled' };
  const rest = title.slice(prefix.length);
  const [, who, port] = CONNECTION.exec(rest) ?? [];
  if (who !== undefined) return { kind: 'connection', who, port: port === undefined ? null : Number(port) };
  const leader = /^parallel worker for PID (\d+)/.exec(rest)?.[1];
  if (leader !== undefined) return { kind: 'parallel worker', leader: Number(leader) };
  const immune = IMMUNE_ROLES.find((role) => rest === role || rest.startsWith(`${role} `));
  const role = immune ?? /^autovacuum (launcher|worker)/.exec(rest)?.[0] ?? 'background worker';
  return { kind: 'server', role, isImmune: immune !== undefined };
}
