import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { list, status } from '../../src/index.js';
import { readControlFile } from '../../src/postgres/control-file.js';
import { formatLsn } from '../../src/postgres/wal/lsn.js';
import { parseSegmentName } from '../../src/postgres/wal/segment.js';
import { createNumbers, expectNumbers } from '../operations/push/scenario.js';
import { PAGE_BYTES, padUntil, SEGMENT_BYTES } from '../postgres/wal/samples.js';
import { archived, note, notesIn } from '../recovery/story.js';
import { type Cluster, SAMPLED_VERSIONS, startClusterAt } from '../support/cluster.js';
import { hasClientPrograms } from '../support/servers/tools.js';
import { beginStory, restartWith, timelineOf } from './story.js';

/** The record at `lsn`, on the timeline of this running server. */
async function describeRecord(server: Cluster, timeline: number, lsn: string): Promise<string> {
  const args = [`--path=${server.dir}/pg_wal`, `--timeline=${timeline}`, `--start=${lsn}`, '--limit=1'];
  if (hasClientPrograms(server.version)) return (await server.run('pg_waldump', args)).stdout;
  const [row] = await server.sql(`CREATE EXTENSION IF NOT EXISTS pg_walinspect;
    SELECT record_type || ' ' || description AS text FROM pg_get_wal_record_info('${lsn}')`);
  return row?.text;
}

describe.each(SAMPLED_VERSIONS)('on PostgreSQL %i', (version) => {
  test('a new timeline skips a number that only a backup knows', async () => {
    const { cluster, backUp, ship, recover } = await beginStory(version);
    const first = await backUp();
    await note(cluster, 'a');
    await ship();
    const copy = await recover();
    expect(await timelineOf(copy.server)).toBe(2);
    await note(copy.server, 'only in the copy');
    await backUp(copy.server);

    for (const noRecover of [false, true]) {
      const { server, notes } = await recover({ backup: first.id, timeline: 1, noRecover });
      expect({ notes, timeline: await timelineOf(server) }).toEqual({ notes: ['a'], timeline: 3 });
    }
  });

  test("a stopped cluster's backup keeps its timeline when there is no archive", async () => {
    const { cluster, backUp, recover } = await beginStory(version, { settings: { archive_mode: 'off' } });
    await createNumbers(cluster, 'scratch', { kind: 'UNLOGGED' });
    await cluster.stop();
    await backUp();

    const { server, recovered, recovery } = await recover();

    expect({ recovered, newTimeline: recovery.newTimeline }).toEqual({ recovered: true, newTimeline: null });
    expect(await timelineOf(server)).toBe(1);
    await expectNumbers(server, 'scratch');
  });

  test("a stopped cluster's backup can replace the original, and archive where that did", async () => {
    const { cluster, repo, backUp, restoreTo, notesAt } = await beginStory(version, { archives: true });
    await note(cluster, 'a');
    await cluster.stop();
    await backUp();
    await cluster.start();
    for (const text of ['regretted', 'regretted too']) {
      await note(cluster, text);
      await archived(cluster);
    }
    await cluster.stop();

    const { recovery } = await restoreTo({ dir: cluster.dir, toBackupEnd: true, delta: true, discardWal: true });
    await cluster.start();
    await restartWith(cluster, { archive_mode: 'on' });
    await note(cluster, 'b');

    expect(recovery.newTimeline).toBe(2);
    expect(await archived(cluster)).toMatch(/^00000002/);
    expect(await notesAt()).toEqual(['a', 'b']);
    await backUp();
    await note(cluster, 'c');
    await archived(cluster);
    expect((await status({ repo, dir: cluster.dir })).problems).toEqual([]);
    expect(await notesAt()).toEqual(['a', 'b', 'c']);
  });

  test("a stopped cluster's backup forks wherever its checkpoint lies, and an older backup replays across that", async () => {
    // A server that archives would begin a new segment for its shutdown checkpoint.
    const settings = { archive_mode: 'off', wal_keep_size: '1GB' };
    const { cluster, repo, backUp, store, restoreTo, notesAt } = await beginStory(version, { settings });
    await createNumbers(cluster, 'scratch', { kind: 'UNLOGGED' });
    const first = await backUp();
    // With its padding.
    const checkpointBytes = version >= 19 ? 128 : 120;
    const places = [SEGMENT_BYTES, PAGE_BYTES].flatMap((unitBytes) => [
      { unitBytes, leftBytes: checkpointBytes, name: `it ends at a multiple of ${unitBytes}` },
      { unitBytes, leftBytes: 56, name: `it straddles a multiple of ${unitBytes}` },
      { unitBytes, leftBytes: checkpointBytes + 16, name: `the next straddles a multiple of ${unitBytes}` },
    ]);
    let server = cluster;
    const storeUpTo = async (endLsn: bigint) => {
      for (const name of (await readdir(join(server.dir, 'pg_wal'))).sort()) {
        const segment = parseSegmentName(name, SEGMENT_BYTES);
        if (segment ? segment.startLsn + BigInt(SEGMENT_BYTES) <= endLsn : name.endsWith('.history'))
          expect((await store(name, server)).warnings).toEqual([]);
      }
    };

    for (const [index, { unitBytes, leftBytes, name }] of places.entries()) {
      await note(server, name);
      await padUntil(server, leftBytes, unitBytes);
      await server.stop();
      const { checkpointLsn } = await readControlFile(server.dir);
      expect(Number(checkpointLsn) % unitBytes, name).toBe(unitBytes - leftBytes);
      await storeUpTo(checkpointLsn + BigInt(checkpointBytes));
      const { id } = await backUp(server);

      const { dir, recovery } = await restoreTo({ backup: id, keepArchiving: true });

      const timeline = index + 2;
      expect(recovery.newTimeline, name).toBe(timeline);
      const start = formatLsn((await readControlFile(dir)).checkpointLsn);
      server = await startClusterAt(dir);
      // From 19, PostgreSQL pads an LSN with zeros.
      expect((await describeRecord(server, timeline, start)).replace(/(?<=redo \w+\/)0+/, ''), name).toMatch(
        new RegExp(`CHECKPOINT_SHUTDOWN redo ${start}; tli ${timeline}; prev tli ${timeline - 1};`),
      );
      await expectNumbers(server, 'scratch');
    }
    await note(server, 'last');
    const notes = await notesIn(server);
    await server.sql('SELECT pg_switch_wal()');
    await server.stop();
    await storeUpTo((await readControlFile(server.dir)).checkpointLsn);

    expect(notes).toEqual([...places.map(({ name }) => name), 'last']);
    expect((await list({ repo })).gaps).toEqual([]);
    expect(await notesAt({ backup: first.id })).toEqual(notes);
  });
});
