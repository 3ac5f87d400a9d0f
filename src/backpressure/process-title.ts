// PostgreSQL titles its processes `postgres: [CLUSTER_NAME: ]WHAT ACTIVITY`. For a connection WHAT is
// `[walsender ]USER DATABASE HOST`, with nothing quoted. With update_process_title off, only the activity is missing.

export type Title =
  | Connection
  | { readonly kind: 'parallel worker'; readonly leader: number }
  | { readonly kind: 'server'; readonly role: string; readonly duty: Duty };

export interface Connection {
  readonly kind: 'connection';
  /** The user and the database with a space between. Either may hold spaces itself. */
  readonly names: string;
  /** The client's TCP port; null on a Unix socket. */
  readonly port: number | null;
}

export type Duty = 'drains' | 'replicates' | 'serves' | 'writes';

export const TITLE_START = 'postgres: ';

const SERVER_PROCESSES: readonly (readonly [title: RegExp, role: string, duty: Duty])[] = [
  [/^archiver( |$)/, 'archiver', 'drains'],
  [/^checkpointer( |$)/, 'checkpointer', 'drains'],
  [/^walwriter$/, 'WAL writer', 'drains'],
  [/^background writer$/, 'background writer', 'drains'],
  [/^logger$/, 'logger', 'drains'],
  [/^walsummarizer( |$)/, 'WAL summarizer', 'serves'],
  [/^stats collector$/, 'stats collector', 'serves'],
  [/^io worker( |$)/, 'io worker', 'serves'],
  [/^startup( |$)/, 'startup', 'replicates'],
  [/^walreceiver( |$)/, 'WAL receiver', 'replicates'],
  [/^slotsync worker$/, 'slotsync worker', 'replicates'],
  [/^autovacuum launcher$/, 'autovacuum launcher', 'writes'],
  [/^autovacuum worker( |$)/, 'autovacuum worker', 'writes'],
  [/^logical replication launcher$/, 'logical replication launcher', 'writes'],
  [/^logical replication .*worker/, 'logical replication worker', 'writes'],
];

/** `title` must begin with the cluster's `prefix`. */
export function parseTitle(title: string, prefix: string): Title {
  const text = title.slice(prefix.length).trimEnd();
  // The host comes first: it is what tells a user named "archiver" from the archiver. A name may look like a host, but
  // a client's activity never does, so the last one counts.
  const [, names, port] = /^(.+) (?:\[local\]|\S+\((\d+)\))(?: |$)/s.exec(text) ?? [];
  if (names !== undefined) return { kind: 'connection', names, port: port === undefined ? null : Number(port) };
  const leader = /^parallel worker for PID (\d+)/.exec(text)?.[1];
  if (leader !== undefined) return { kind: 'parallel worker', leader: Number(leader) };
  const [, role = 'background worker', duty = 'writes'] = SERVER_PROCESSES.find(([form]) => form.test(text)) ?? [];
  return { kind: 'server', role, duty };
}

const REVEALING_TITLE =
  /^(postgres: (?:.*: )?)(?:checkpointer(?: performing [a-z -]+)?|background writer|walwriter|startup(?: recovering \w+)?) *$/s;

/** What all titles of one cluster begin with, cluster_name included. Null until a process reveals it. */
export function titlePrefix(titles: readonly string[]): string | null {
  // An autovacuum worker in a database named "a: checkpointer" suggests a prefix too, but always a longer one.
  const prefixes = titles.flatMap((title) => REVEALING_TITLE.exec(title)?.[1] ?? []);
  return prefixes.sort((a, b) => a.length - b.length)[0] ?? null;
}
