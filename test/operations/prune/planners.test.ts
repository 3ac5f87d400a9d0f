import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Lineage } from '../../../src/archive/lineage.js';
import { planWal } from '../../../src/archive/retention.js';
import { parseDuration } from '../../../src/common/duration.js';
import { type Candidate, planRetention, type Rules } from '../../../src/operations/prune/retention.js';
import { formatLsn } from '../../../src/postgres/wal/lsn.js';
import { segmentName } from '../../../src/postgres/wal/segment.js';

const SEEDED = { seed: 5, numRuns: 300 };
const HOUR = 3600_000;
const DAY = 24 * HOUR;

describe('durations', () => {
  test.each([
    ['14d', 14 * DAY],
    [' 2 Weeks ', 14 * DAY],
    ['90 min', 1.5 * HOUR],
    ['1.5h', 1.5 * HOUR],
    ['1h30m', 1.5 * HOUR],
    ['1 day 6 hours', 30 * HOUR],
    ['3mo', 93 * DAY],
  ])('%j is read', (text, ms) => expect(parseDuration(text)).toBe(ms));

  test.each([
    ['3m', 'write 3min or 3mo'],
    ['1y 3M', 'write 3min or 3mo'],
    ['14', 'as in 14d or 14h'],
    ['2 dyas', 'did you mean "2 days"?'],
    ['0d', 'such as 30s'],
    ['-1d', 'such as 30s'],
    ['1,5d', 'such as 30s'],
    ['', 'such as 30s'],
  ])('%j is refused', (text, hint) =>
    expect(() => parseDuration(text)).toThrow(
      expect.objectContaining({ code: 'USAGE', hint: expect.stringContaining(hint) }),
    ),
  );
});

describe('which backups stay', () => {
  const NOW = Date.parse('2026-03-04T12:00Z');
  const backupAt = (ms: number, more = {}): Candidate => ({
    id: new Date(ms).toISOString(),
    finishedMs: ms,
    committedMs: ms,
    end: null,
    isPinned: false,
    isSound: true,
    ...more,
  });
  const plan = (backups: Candidate[], rules: Rules, nowMs = NOW) =>
    planRetention({
      backups,
      rules,
      nowMs,
      timelines: [{ activeMs: nowMs, backups: new Set(backups.map(({ id }) => id)) }],
    });

  const count = fc.option(fc.integer({ min: 1, max: 5 }), { nil: undefined });
  const window = fc.option(fc.integer({ min: 1, max: 100 * DAY }), { nil: undefined });
  const anyRules = fc.record({
    last: count,
    daily: count,
    weekly: count,
    monthly: count,
    withinMs: window,
    walMs: window,
  });
  const anyBackups = fc
    .uniqueArray(fc.tuple(fc.nat(2400), fc.nat(9), fc.nat(4)), {
      selector: ([hours]) => hours,
      maxLength: 40,
      size: 'max',
    })
    .map((rows) =>
      rows
        .sort(([a], [b]) => b - a)
        .map(([hours, pin, harm]) => backupAt(NOW - hours * HOUR, { isPinned: pin === 0, isSound: harm !== 0 })),
    );

  test('days, weeks from Monday and months each keep their newest', () => {
    const nightly = Array.from({ length: 70 }, (_, i) => backupAt(NOW - i * DAY));
    const days = (rules: Rules) => [...plan(nightly, rules).keys()].map((id) => id.slice(5, 10));
    expect(days({ daily: 2 })).toEqual(['03-04', '03-03']);
    expect(days({ weekly: 3 })).toEqual(['03-04', '03-01', '02-22']);
    expect(days({ monthly: 4 })).toEqual(['03-04', '02-28', '01-31', '12-31']);
    expect(days({ withinMs: 1.5 * DAY })).toEqual(['03-04', '03-03', '03-02']);
    expect(days({ walMs: DAY })).toHaveLength(70);
  });

  test('every promise of the rules is met by sound backups, and pins hold', () => {
    fc.assert(
      fc.property(anyBackups, anyRules, (backups, rules) => {
        const kept = plan(backups, rules);
        const sound = backups.filter(({ isSound }) => isSound);
        const from = (ms: number) =>
          sound.slice(
            Math.max(
              0,
              sound.findLastIndex(({ finishedMs }) => finishedMs < NOW - ms),
            ),
          );
        const promised = [
          ...sound.slice(-(rules.last ?? 1)),
          ...backups.filter(({ isPinned }) => isPinned),
          ...(rules.withinMs ? from(rules.withinMs) : []),
        ];
        for (const { id } of promised) expect(kept.has(id)).toBe(true);
        const [base] = rules.walMs ? from(rules.walMs) : sound.slice(-1);
        if (base) expect(kept.get(base.id)?.keepsOwnWalOnly).toBe(false);
      }),
      SEEDED,
    );
  });

  test('pruning again deletes nothing, and the order of the listing does not matter', () => {
    fc.assert(
      fc.property(anyBackups, anyRules, (backups, rules) => {
        const kept = plan(backups, rules);
        expect(plan(backups.toReversed(), rules)).toEqual(kept);
        const left = backups.filter(({ id }) => kept.has(id));
        const again = plan(left, rules);
        expect([...again.keys()]).toEqual([...kept.keys()]);
        for (const [id, { keepsOwnWalOnly }] of kept)
          if (!keepsOwnWalOnly) expect(again.get(id).keepsOwnWalOnly).toBe(false);
      }),
      SEEDED,
    );
  });

  test('night after night, a WAL window that outlasts the backups keeps a start and stays bounded', () => {
    let backups: Candidate[] = [];
    for (let day = 0; day < 60; day++) {
      const nowMs = NOW + day * DAY;
      backups.push(backupAt(nowMs));
      const kept = plan(backups, { last: 1, walMs: 7 * DAY }, nowMs);
      backups = backups.filter(({ id }) => kept.has(id));
      const ageDays = (nowMs - backups[0].finishedMs) / DAY;
      expect(ageDays).toBeGreaterThanOrEqual(Math.min(day, 7));
      expect(ageDays).toBeLessThanOrEqual(16);
      expect(backups.length).toBeLessThanOrEqual(3);
    }
  });

  test('with nights that are not quite a day apart, and some that are missed, it stays bounded too', () => {
    for (const rules of [{ last: 1, walMs: 7 * DAY }, { daily: 2, walMs: 7 * DAY }, { withinMs: 7 * DAY }]) {
      let backups: Candidate[] = [];
      for (let day = 0; day < 200; day++) {
        const nowMs = NOW + day * DAY + ((day * 7919) % 120) * 60_000;
        if (day % 23 < 20) backups.push(backupAt(nowMs));
        const kept = plan(backups, rules, nowMs + 2 * HOUR);
        backups = backups.filter(({ id }) => kept.has(id));
        expect((nowMs - backups[0].finishedMs) / DAY).toBeLessThanOrEqual(28);
      }
    }
  });

  describe('under a wrong clock that the store shares', () => {
    const RULES: Rules[] = [
      { withinMs: 35 * DAY, monthly: 12, walMs: 35 * DAY },
      { daily: 7, weekly: 4, monthly: 3 },
      { withinMs: 10 * DAY },
      { last: 1, walMs: 10 * DAY },
    ];
    const nightly = Array.from({ length: 100 }, (_, i) => backupAt(NOW - (100 - i) * DAY));
    /** Taken after `earlier`, while the clock showed `ms`. */
    const pushAt = (ms: number, era = 1) => backupAt(ms, { id: `${new Date(ms).toISOString()}-0000-${era}` });
    const expectNoLoss = (kept: ReturnType<typeof plan>, right: ReturnType<typeof plan>) => {
      for (const { id } of nightly.filter(({ id }) => right.has(id))) {
        expect(kept.has(id), id).toBe(true);
        if (!right.get(id).keepsOwnWalOnly) expect(kept.get(id).keepsOwnWalOnly, id).toBe(false);
      }
    };

    test.each([400, 40, -3, -40, -4000])('a prune %i days off, after a push or not, deletes no more', (days) => {
      const wrongMs = NOW + days * DAY;
      for (const rules of RULES) {
        expectNoLoss(plan(nightly, rules, wrongMs), plan(nightly, rules));
        const right = plan([...nightly, backupAt(NOW)], rules);
        const pushed = [...nightly, pushAt(wrongMs)];
        for (const nowMs of [wrongMs, NOW]) {
          const kept = plan(pushed, rules, nowMs);
          expectNoLoss(kept, right);
          expect(kept.has(pushed.at(-1).id)).toBe(true);
        }
      }
    });

    test('a backup from years ahead takes no place, and goes once a few have followed it', () => {
      const future = pushAt(NOW + 3650 * DAY);
      const later = [0, 1, 2].map((days) => pushAt(NOW + days * DAY, 2));
      const idsKept = (backups: Candidate[], rules: Rules) => [...plan(backups, rules, NOW + 2 * DAY).keys()];
      expect(idsKept([...nightly, future, ...later.slice(0, 2)], { last: 2 })).toEqual([later[1].id, later[0].id]);
      expect(idsKept([...nightly, future, ...later], { daily: 7, monthly: 3 })).toEqual(
        idsKept([...nightly, ...later], { daily: 7, monthly: 3 }),
      );
    });
  });

  test('the newest backup with no bad page stays, with its WAL', () => {
    const backups = [5, 4, 1, 0].map((days) => backupAt(NOW - days * DAY, { hasBadPages: days < 4 }));
    const kept = plan(backups, { last: 1, walMs: HOUR });
    expect(kept.get(backups[1].id)).toMatchObject({
      reasons: expect.arrayContaining(['clean']),
      keepsOwnWalOnly: false,
    });
    expect(plan(backups, { last: 1 }).size).toBe(2);
  });

  test("a host's wrong clock does not cost the newest backup, nor does a copy's order keep more", () => {
    const newest = backupAt(NOW);
    const stays = (others: Candidate[], own = newest) => [...plan([...others, own], { last: 1 }).keys()];
    const ahead = backupAt(NOW + 365 * DAY, { committedMs: NOW - DAY });
    const following = { ...newest, id: backupAt(NOW + 365 * DAY + 1).id };
    expect(stays([ahead], following)).toEqual([following.id]);
    // Copied in from elsewhere, it is what `latest` names until the next push.
    expect(stays([ahead])).toEqual([newest.id, ahead.id]);
    expect(stays([backupAt(NOW - DAY)], { ...newest, finishedMs: NOW - 365 * DAY })).toContain(newest.id);
    expect(stays([backupAt(NOW - DAY, { committedMs: NOW + 1000 })])).toEqual([newest.id]);
  });
});

describe('which WAL stays', () => {
  const SIZE = 2 ** 20;
  const nameOf = (timeline: number, number: number) => segmentName({ timeline, startLsn: BigInt(number * SIZE) }, SIZE);
  const lsnOf = (number: number) => formatLsn(BigInt(number * SIZE + 100));

  /** Each timeline has the files that a server replays on its way there, from segment 0 on. */
  const anyArchive = fc
    .tuple(
      fc.array(fc.tuple(fc.nat(), fc.nat(), fc.integer({ min: 3, max: 8 })), { maxLength: 4 }),
      fc.array(fc.tuple(fc.nat(), fc.nat(), fc.boolean()), { minLength: 1, maxLength: 4 }),
    )
    .map(([forks, picks]) => {
      const lines = [{ timeline: 1, first: 0, ancestors: [], way: Array.from({ length: 10 }, (_, i) => nameOf(1, i)) }];
      for (const [which, where, length] of forks) {
        const parent = lines[which % lines.length];
        const first = parent.first + 1 + (where % (parent.way.length - parent.first - 1));
        const timeline = lines.length + 1;
        const ancestors = [...parent.ancestors, { timeline: parent.timeline, endLsn: BigInt(first * SIZE + 50) }];
        const way = [...parent.way.slice(0, first), ...Array.from({ length }, (_, i) => nameOf(timeline, first + i))];
        lines.push({ timeline, first, ancestors, way });
      }
      const backups = picks.map(([which, where, isOwnOnly], i) => {
        const { timeline, first, way } = lines[which % lines.length];
        const start = first + (where % (way.length - first - 1));
        return {
          id: `b${i}`,
          timeline,
          start,
          startLsn: lsnOf(start),
          stopLsn: lsnOf(start + 1),
          keepsOwnWalOnly: i > 0 && isOwnOnly,
        };
      });
      const names = [...new Set(lines.flatMap(({ way }) => way))];
      const waysFrom = ({ timeline, start }) =>
        lines
          .filter(({ way }) => way[start + 1] === nameOf(timeline, start + 1))
          .flatMap(({ way }) => way.slice(start));
      const needed = new Set(
        backups.flatMap((backup) =>
          backup.keepsOwnWalOnly ? [0, 1].map((i) => nameOf(backup.timeline, backup.start + i)) : waysFrom(backup),
        ),
      );
      const lineages = lines.map(({ timeline, ancestors }) => new Lineage(timeline, ancestors));
      return { input: { names, segmentBytes: SIZE, lineages, inUse: new Set<number>(), backups }, needed, waysFrom };
    });

  test('exactly what no kept backup can replay goes, and those that lose what follows them are named', () => {
    fc.assert(
      fc.property(anyArchive, ({ input, needed, waysFrom }) => {
        const { unneeded, cutOff } = planWal(input);
        expect(unneeded.toSorted()).toEqual(input.names.filter((name) => !needed.has(name)).sort());
        const losers = input.backups.filter((backup) => waysFrom(backup).some((name) => !needed.has(name)));
        expect(cutOff).toEqual(losers.map(({ id }) => id));
      }),
      SEEDED,
    );
  });

  test('the loss of any history file deletes nothing that was needed', () => {
    fc.assert(
      fc.property(anyArchive, fc.nat(), ({ input, needed }, which) => {
        const lost = which % input.lineages.length;
        const lineages = input.lineages.with(lost, new Lineage(lost + 1, []));
        expect(planWal({ ...input, lineages }).unneeded.filter((name) => needed.has(name))).toEqual([]);
      }),
      SEEDED,
    );
  });

  test('histories, unknown files, and timelines that cannot be placed or are in use stay; with no backup all does', () => {
    const going = [nameOf(1, 1), `${nameOf(1, 1)}.00000028.backup`, `${nameOf(1, 2)}.partial`];
    const names = [...going, nameOf(1, 5), nameOf(2, 2), nameOf(7, 1), '00000002.history', 'other'];
    const lineages = [
      new Lineage(1, []),
      new Lineage(2, [{ timeline: 1, endLsn: BigInt(2 * SIZE + 50) }]),
      new Lineage(7, []),
    ];
    const backups = [{ id: 'b', timeline: 1, startLsn: lsnOf(5), stopLsn: lsnOf(5), keepsOwnWalOnly: false }];
    const input = { names, segmentBytes: SIZE, lineages, inUse: new Set([2]), backups };
    expect(planWal(input).unneeded).toEqual(going);
    expect(planWal({ ...input, backups: [] }).unneeded).toEqual([]);
  });
});
