import { existsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, vi } from 'vitest';
import { substitute } from '../docs/host.js';
import { commandsOf, readPage } from '../docs/markdown.js';
import { DEFAULT_VERSION } from '../support/cluster.js';
import { makeOwnedScratch } from '../support/servers/scratch.js';
import { tempDir } from '../support/temp.js';
import { startEtcd } from './etcd.js';
import { type Node, type NodeOptions, newNode, PATIENCE } from './node.js';

export const EXAMPLE_TIME = '2026-10-18 02:30:00+00';

const RUNBOOK = commandsOf(readPage('docs/runbook.md'));
const PAGE = commandsOf(readPage('docs/patroni.md'));

export type Site = Awaited<ReturnType<typeof newSite>>;

/** An etcd and a repository, and the hosts that use them. */
export async function newSite(patroni: string, common: Partial<NodeOptions> & { repo?: string } = {}) {
  const etcd = await startEtcd();
  const repo = common.repo ?? join(await makeOwnedScratch('mnt', await tempDir()), 'backups');
  const defaults = { etcd, patroni, postgres: DEFAULT_VERSION, scope: 'main', ...common };
  const host = (name: string, own: Partial<NodeOptions> = {}) => newNode({ ...defaults, name, ...own });

  async function run(node: Node, text: string, examples = {}) {
    if (text === 'sudo systemctl stop patroni') return node.stop();
    if (text === 'sudo systemctl start patroni') return node.start();
    const replacements = { ...examples, '/pg/': `${node.root}/`, 's3://backups/main': `'${repo}'`, db1: node.name };
    const command = substitute(text, replacements).replace(/^(patronictl \S+) main/, `$1 ${node.scope}`);
    await node.shell(`export DIRECT_BACKUP_REPO='${repo}'\n${command}`, {
      status: Number(/# exits (\d+)/.exec(text)?.[1] ?? 0),
      input: text.startsWith('patronictl remove') ? `${node.scope}\nYes I am aware\n` : '',
    });
  }

  async function setUp(node: Node, flags = '') {
    await node.shell(`direct-backup setup data --repo '${repo}' --patroni --output units ${flags}`);
    await node.install();
    return node;
  }

  return {
    repo,
    host,
    setUp,
    /** Runs a section of docs/patroni.md, or those of its commands that match. */
    async follow(node: Node, section: string, { only = /./, examples = {} } = {}) {
      for (const text of commandsIn(PAGE, section, only)) await run(node, text, examples);
    },
    /** Runs a section of the runbook, or those of its commands that match. */
    async followRunbook(node: Node, section: string, { only = /./, examples = {} } = {}) {
      for (const text of commandsIn(RUNBOOK, section, only)) await run(node, text, examples);
    },
    cli: async (node: Node, line: string) =>
      JSON.parse(await node.shell(`direct-backup ${line} --repo '${repo}' --json`)),
    /** Starts a node that is set up as the first of a new cluster, which gets order 1. */
    async found(node: Node) {
      await node.shell(`direct-backup init --repo '${repo}'`);
      await node.start();
      await node.becomes('primary');
      await node.sql('CREATE TABLE orders AS SELECT 1 AS id');
    },
  };
}

function commandsIn(page: typeof PAGE, section: string, only: RegExp): string[] {
  const texts = page.filter((command) => command.section === section && only.test(command.text));
  expect(texts, `${only} in ${section}`).not.toEqual([]);
  return texts.map(({ text }) => text);
}

export function order(node: Node, id: number) {
  return node.sql(`INSERT INTO orders VALUES (${id})`);
}

export function ordersOn(node: Node) {
  return node.sql("SELECT string_agg(id::text, ',' ORDER BY id) FROM orders");
}

export function awaitOrders(node: Node, orders: string) {
  return vi.waitFor(async () => expect(await ordersOn(node)).toBe(orders), PATIENCE);
}

/** Closes the current segment, and returns its name. */
export function switchWal(node: Node) {
  return node.sql('SELECT pg_walfile_name(pg_switch_wal())');
}

/** The same, once it is archived. */
export async function archive(node: Node) {
  const name = await switchWal(node);
  const done = join(node.dir, 'pg_wal/archive_status', `${name}.done`);
  await vi.waitFor(() => expect(existsSync(done), done).toBe(true), PATIENCE);
  return name;
}

/** Restores a copy beside the node's cluster, and reads it. */
export async function restoredOrders(site: Site, node: Node, flags = '') {
  await site.cli(node, `restore check ${flags}`);
  await node.shell(
    `touch check/postgresql.conf && pg_ctl start -D check -l check.log -o "-p 5433 -h '' -k ${node.root}"`,
  );
  const orders = await node.shell(`psql -XqAt -p 5433 -c "SELECT string_agg(id::text, ',' ORDER BY id) FROM orders"`);
  await node.shell('pg_ctl stop -D check -m immediate && rm -r check');
  return orders.trim();
}

export async function filesIn(dir: string) {
  const entries = await readdir(dir, { recursive: true, withFileTypes: true });
  return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
}

/** Gives its orders. */
export async function startLeader(site: Site, node: Node) {
  await site.follow(node, 'Start the leader');
  await node.becomes('primary');
  // The seal beats Patroni's own setting.
  expect(await node.sql('SHOW archive_mode')).toBe('off');
  return ordersOn(node);
}

export async function adoptLeader(site: Site, node: Node, only = /./) {
  await site.follow(node, 'Adopt the leader', { only });
  expect(await node.sql('SHOW archive_mode')).toBe('on');
}
