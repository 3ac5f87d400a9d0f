import { lstatSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { beforeAll, describe, expect, test, vi } from 'vitest';
import { Lineage } from '../../../../src/archive/lineage.js';
import { chooseChanges } from '../../../../src/operations/push/incremental/changes.js';
import { chooseParent } from '../../../../src/operations/push/incremental/parent.js';
import { treeOf } from '../../../support/trees.js';
import { PAGE } from './story.js';

vi.mock('../../../../src/postgres/summaries/witness.js', () => ({ stillStands: () => true }));

const EARLIER = { version: 18, role: 'primary', timeline: 1, checksums: true, startLsn: '0/100', stopLsn: '0/200' };
const NOW = { version: 18, role: 'primary', timeline: 1, checksums: true, lsn: 0x900n, lineage: new Lineage(1, []) };
const FORKED = { timeline: 2, lineage: new Lineage(2, [{ timeline: 1, endLsn: 0x300n }]) };
const TABLE = { type: 'file', path: 'base/5/100', size: 4 * PAGE, inode: 7n, mtimeNs: 5n, ctimeNs: 5n };

let dir: string;
beforeAll(async () => {
  dir = await treeOf({ PG_VERSION: '18\n' });
});

/** How the table would be read, with these departures from a quiet primary that was backed up a minute ago. */
async function choose(wanted, { earlier = {}, now = {}, file = {}, stored = {}, agoMs = 60_000 } = {}) {
  const { ino, ctimeNs } = lstatSync(join(dir, 'PG_VERSION'), { bigint: true });
  const before = { size: TABLE.size, inode: '7', mtimeNs: '5', ctimeNs: '5', ...stored };
  const files = { PG_VERSION: { inode: String(ino), ctimeNs: String(ctimeNs) }, [TABLE.path]: before };
  const startedAt = new Date(Date.now() - agoMs).toISOString();
  const summary = { host: hostname(), dir, startedAt, postgres: { ...EARLIER, ...earlier } };
  const table = { ...TABLE, ...file };
  const { method, rangesOf } = await chooseChanges({
    source: { dir, preview: () => [table] },
    start: { ...NOW, changedSince: async () => ({ rangesOf: () => [] }), ...now },
    parent: { manifest: { summary, contents: {} }, walk: () => async (path) => files[path] },
    wanted,
    warn: () => {},
  });
  return [method, rangesOf(table, before, 0)];
}

test.each(['metadata', 'wal'])('a quiet table is not read by %s', async (method) => {
  expect(await choose(method)).toEqual([method, []]);
});

test('a file with another inode is read, though its size and times are the same', async () => {
  expect(await choose('metadata', { file: { inode: 8n } })).toEqual(['metadata', null]);
});

test.each([
  ['a change of timeline', { now: FORKED }],
  ['a backup of the stopped cluster', { earlier: { role: 'stopped' } }],
  ['a stop of the cluster', { now: { role: 'stopped' } }],
  ['a change of size under the same time', { file: { size: PAGE } }],
  ['the clock was set back', { agoMs: -60_000 }],
])('no timestamp is trusted after %s', async (_, departures) => {
  expect(await choose('metadata', departures)).toEqual(['content', null]);
});

test.each([
  ['ended after this one started', { earlier: { stopLsn: '0/901' } }],
  ['ended after its timeline was left', { earlier: { stopLsn: '0/301' }, now: FORKED }],
  ['is on a timeline that the server never was on', { earlier: { timeline: 3 }, now: FORKED }],
  ['had no checksums', { earlier: { checksums: false } }],
])('summaries are not used if the previous backup %s', async (_, departures) => {
  expect((await choose('wal', departures))[0]).not.toBe('wal');
});

test('whatever summaries say, new blocks are read, and so is all of a file with a partial page', async () => {
  expect(await choose('wal', { file: { size: 6 * PAGE } })).toEqual(['wal', [[4 * PAGE, 2 * PAGE]]]);
  expect(await choose('wal', { file: { size: 4 * PAGE + 1 } })).toEqual(['wal', null]);
  expect(await choose('wal', { stored: { size: 4 * PAGE - 1 } })).toEqual(['wal', null]);
});

describe('the parent', () => {
  async function parentAmong(...backups) {
    const listed = backups.map((postgres, id) => ({ id, postgres: { ...EARLIER, ...postgres } }));
    const repository = { readSummary: async (backup) => backup, readManifest: async (summary) => ({ summary }) };
    return (await chooseParent(repository, listed, { ...NOW, ...FORKED }, () => {}))?.listed.id;
  }

  test('is the newest ancestor, not a newer backup of an abandoned branch', async () => {
    expect(await parentAmong({}, {}, { stopLsn: '0/400' })).toBe(1);
  });

  test('is never of another major version', async () => {
    expect(await parentAmong({ version: 17 })).toBeUndefined();
  });
});
