import { setFlagsFromString } from 'node:v8';
import { expect, onTestFailed, onTestFinished, test, vi } from 'vitest';
import { runCli } from '../../support/cli.js';
import { SEEDS, sized, tally } from '../../support/soak.js';
import { type Command, Killer } from './killer.js';
import { KINDS, type Kind } from './site.js';

// The long run too is all short jobs, whose threads end before optimised code pays.
setFlagsFromString('--no-opt');

/** A round on S3 costs half as much again, and all that differs there is how an object is stored. */
const WEIGHTS = { directory: 2, S3: 1 };
const TOTAL_WEIGHT = KINDS.reduce((sum, { store }) => sum + WEIGHTS[store], 0);

export interface Series {
  killer: Killer;
  kind: Kind;
  /** Whether another kill is due. */
  goesOn(): boolean;
  /** Yields for each of a few kills in a row, so that the runs that are to mend a kill are killed too. */
  streak(): Iterable<number>;
  /** Whether this round is one of those that start PostgreSQL. */
  starts(): boolean;
  count(what: string, count?: number): void;
}

/**
 * Declares a test of `command` for each kind of repository. The long run shares `kills` among them all and among the
 * seeds; the slice makes `sliceKills`, in the one kind that `sliceKind` picks.
 */
export function testKills(
  command: string,
  title: string,
  { kills, sliceKind, sliceKills = 1 }: { kills: number; sliceKind: number; sliceKills?: number },
  body: (series: Series) => Promise<void>,
): void {
  const kinds = sized({ slice: [KINDS[sliceKind]], soak: KINDS });
  for (const seed of SEEDS) {
    for (const [number, kind] of kinds.entries()) {
      const share = WEIGHTS[kind.store] / TOTAL_WEIGHT / SEEDS.length;
      const due = sized({ slice: sliceKills, soak: Math.ceil(kills * share) });
      const where = `${kind.encrypted ? 'encrypted' : 'plain'} ${kind.store}, seed ${seed}.${number}`;
      test(`${title} (${where})`, { timeout: sized({ slice: 180_000, soak: 3_600_000 }) }, async () => {
        const killer = new Killer(`${command} ${seed}.${number}`);
        onTestFailed(() => console.error(killer.last));
        onTestFinished(() => void vi.unstubAllEnvs());
        const counts: Record<string, number> = {};
        const count = (what: string, more = 1) => {
          counts[what] = (counts[what] ?? 0) + more;
        };
        const starts = () => {
          const isDue = sized({ slice: killer.kills === due, soak: killer.dice.oneIn(10) });
          if (isDue) count('rounds with a start of PostgreSQL');
          return isDue;
        };
        const goesOn = () => killer.kills < due;
        const streak = function* () {
          const length = sized({ slice: 1, soak: killer.dice.between(2, 7) });
          for (let earlier = 0; earlier < length && goesOn(); earlier++) yield earlier;
        };
        await body({ killer, kind, goesOn, streak, starts, count });
        expect(killer.kills).toBe(due);
        count(`kills of ${command}`, killer.kills);
        count('kills in all', killer.kills);
        if (kind.store === 'S3') count('kills on S3', killer.kills);
        tally('kill -9', counts);
      });
    }
  }
}

/** Runs a command again, as it was, and returns what it printed. */
export async function runAgain({ args, ...options }: Command): Promise<string> {
  const { status, stdout, stderr } = await runCli(args, options);
  expect(status, stderr + stdout).toBe(0);
  return stdout;
}
