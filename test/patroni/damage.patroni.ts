import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { PATRONI_VERSIONS } from '../support/servers/patroni-tools.js';
import { sized } from '../support/soak.js';
import { PATIENCE } from './node.js';
import { adoptLeader, archive, filesIn, newSite, order, restoredOrders, startLeader } from './scenario.js';

const EXAMPLE_BACKUP = '20261018T0100';
const OURS = /^direct-backup/;

// runbook.patroni.ts has each release start a restored cluster.
test.each(sized({ slice: PATRONI_VERSIONS.slice(0, 1), soak: PATRONI_VERSIONS }))(
  'under Patroni %s in a new scope, the runbook gets past damage and a gap, and resumes a restore',
  async (patroni) => {
    const site = await newSite(patroni);
    const inNewScope = async (scope: string) => site.setUp(await site.host('db1', { scope }));
    const leader = await inNewScope('main');
    await site.found(leader);
    const { id: firstBackup } = await site.cli(leader, 'push data');
    const soundPacks = await filesIn(join(site.repo, 'data'));
    await order(leader, 2);
    await site.cli(leader, 'push data');
    for (const pack of await filesIn(join(site.repo, 'data'))) if (!soundPacks.includes(pack)) await rm(pack);
    await order(leader, 3);
    await archive(leader);

    const fromOlder = await inNewScope('older');
    await site.followRunbook(fromOlder, 'A damaged backup', {
      only: OURS,
      examples: { [EXAMPLE_BACKUP]: firstBackup },
    });
    expect(await startLeader(site, fromOlder)).toBe('1,2,3');
    await fromOlder.crash();

    await site.followRunbook(leader, 'Damage, while the server runs');
    await order(leader, 4);
    await archive(leader);
    const resumed = await inNewScope('resumed');
    const crawling = `direct-backup restore data --repo ${site.repo} --max-read-iops 1 --max-read-rate 100kB/s`;
    const interruption = 'until [ -d data/base ] || ! kill -0 $!; do sleep 0.05; done; kill $!; wait $!';
    await resumed.shell(`${crawling} & ${interruption}`, { status: 143 });
    await resumed.start();
    await vi.waitFor(() => expect(resumed.log()).toContain('system ID is invalid'), PATIENCE);
    expect(existsSync(join(resumed.dir, 'postmaster.pid'))).toBe(false);
    await resumed.stop();
    await site.followRunbook(resumed, 'Resume a restore', { only: OURS });
    expect(await startLeader(site, resumed)).toBe('1,2,3,4');
    await resumed.crash();

    const segments = [];
    for (const id of [5, 6, 7]) segments.push(await order(leader, id).then(() => archive(leader)));
    await leader.crash();
    await rm((await filesIn(join(site.repo, 'wal'))).find((path) => basename(path) === segments[1]));
    const beforeGap = await inNewScope('gap');
    await site.followRunbook(beforeGap, 'A gap in the WAL', { only: OURS });
    expect(await startLeader(site, beforeGap)).toBe('1,2,3,4,5');
    await adoptLeader(site, beforeGap, /^(?!patronictl edit-config)/);
    await order(beforeGap, 8);
    await archive(beforeGap);
    expect(await restoredOrders(site, beforeGap)).toBe('1,2,3,4,5,8');
  },
);
