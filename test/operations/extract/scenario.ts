import { readFile } from 'node:fs/promises';
import { expect } from 'vitest';
import { type ExtractOptions, extract } from '../../../src/index.js';
import { beginStory, programsOf } from '../../server/story.js';
import type { Cluster } from '../../support/cluster.js';
import { tempDir } from '../../support/temp.js';
import { newPath } from '../push/scenario.js';

export type Shop = Awaited<ReturnType<typeof openShop>>;

/** 25 MiB that no extract should fetch. */
export const BALLAST = 'CREATE TABLE ballast WITH (fillfactor = 10) AS SELECT generate_series(1, 70000) AS id';

export async function sqlIn(cluster: Cluster, database: string, ...statements: string[]) {
  const session = await cluster.connect(database);
  try {
    let rows = [];
    for (const statement of statements) ({ rows } = [await session.query(statement)].flat().at(-1));
    return rows;
  } finally {
    await session.end();
  }
}

/** Each dump has a key of its own, and the WAL has a sequence up to 32 values ahead of where it is. */
export function expectDump(dump: string, expected: string) {
  const position = /(?<=setval\('[^']+', )\d+/g;
  const fixed = (text: string) => text.replace(/^\\(un)?restrict .*\n/gm, '').replace(position, 'N');
  expect(fixed(dump)).toBe(fixed(expected));
  const before = expected.match(position) ?? [];
  const leads = (dump.match(position) ?? []).map((value, index) => Number(value) - Number(before[index]));
  expect(leads.filter((lead) => lead < 0 || lead > 32)).toEqual([]);
}

/** A story with the database `shop`. */
export async function openShop(version: number, setting = {}) {
  const story = await beginStory(version, { templates: true, ...setting });
  const { cluster, repo } = story;
  await cluster.sql('CREATE DATABASE shop');
  const scratch = await tempDir();
  const extractWith = (more: ExtractOptions) =>
    extract({ repo, dbname: 'shop', pgBin: programsOf(version), readers: 1, scratch, ...more });
  return {
    ...story,
    scratch,
    extractWith,
    sql: (...statements: string[]) => sqlIn(cluster, 'shop', ...statements),
    mark: (name: string) => cluster.sql(`SELECT pg_create_restore_point('${name}')`),
    dumpNow: async (args: string[], database = 'shop') => (await cluster.run('pg_dump', [...args, database])).stdout,
    async dumpOf(more: ExtractOptions) {
      const output = await newPath();
      const result = await extractWith({ output, ...more });
      return { ...result, dump: await readFile(output, 'utf8') };
    },
  };
}
