import { execFileSync } from 'node:child_process';
import { constants } from 'node:os';
import { fileURLToPath } from 'node:url';
import { beforeAll, describe, expect, test } from 'vitest';
import { newPath } from '../../operations/push/scenario.js';
import { Dice } from '../../support/dice.js';
import { SEEDS, sized, tally } from '../../support/soak.js';
import { type Commands, prepareCommands, runTrial } from './commands.js';

const CALLS = {
  reads: ['read', 'open', 'stat', 'list', 'readlink'],
  writes: ['write', 'sync', 'create', 'mkdir', 'link', 'symlink', 'rename', 'truncate', 'allocate'],
  deletions: ['remove', 'sync'],
};
const SAID = { EIO: /EIO|i\/o error/, ENOSPC: /the disk or quota is full/ };

let commands: Commands;
let shim: string;
beforeAll(async () => {
  shim = await newPath();
  const source = fileURLToPath(new URL('failing-disk.c', import.meta.url));
  execFileSync('gcc', ['-shared', '-fPIC', '-o', shim, source, '-ldl']);
  commands = await prepareCommands();
});

// The last column is how many faults the slice has, and the long run.
describe.each(SEEDS)('seed %i', (seed) => {
  test.for(
    [
      ['push of a directory', 'reads', { slice: 0, soak: 12 }],
      ['push of a directory', 'writes', { slice: 1, soak: 16 }],
      ['push of a server', 'reads', { slice: 1, soak: 8 }],
      ['push of a server', 'writes', { slice: 0, soak: 5 }],
      ['restore', 'reads', { slice: 0, soak: 8 }],
      ['restore', 'writes', { slice: 1, soak: 20 }],
      ['verify', 'reads', { slice: 0, soak: 8 }],
      ['copy', 'reads', { slice: 0, soak: 6 }],
      ['copy', 'writes', { slice: 0, soak: 10 }],
      ['prune', 'reads', { slice: 1, soak: 8 }],
      ['prune', 'writes', { slice: 0, soak: 3 }],
      ['prune', 'deletions', { slice: 0, soak: 4 }],
      ['wal-push', 'reads', { slice: 0, soak: 6 }],
      ['wal-push', 'writes', { slice: 1, soak: 10 }],
      ['wal-fetch', 'reads', { slice: 1, soak: 6 }],
      ['wal-fetch', 'writes', { slice: 1, soak: 8 }],
    ].filter(([, , faults]) => sized(faults) > 0),
  )('%s, on a disk that fails its %s, says so or is right', async ([command, side, faults]) => {
    const dice = new Dice(`${command} ${side} ${seed}`);
    const calls = CALLS[side];
    const run = async (fault = {}) => {
      const trial = await commands[command]();
      const FAULT_UNDER = side === 'reads' ? trial.from : trial.to;
      const env = { LD_PRELOAD: shim, DIRECT_BACKUP_READERS: '1', FAULT_UNDER, ...fault };
      return { trial, outcome: await runTrial(trial, (FAULT_LOG) => ({ ...env, FAULT_LOG })) };
    };
    const { outcome: undisturbed } = await run();
    expect(undisturbed.status, undisturbed.stderr).toBe(0);
    const usesOf = (call: string) => undisturbed.lines.filter((line) => line.startsWith(`${call} `)).length;
    const [commonest] = calls;
    expect(usesOf(commonest)).toBeGreaterThan(0);
    const deck = dice.deal(calls.filter((call) => usesOf(call) > 0));

    const counts = { EIO: 0, ENOSPC: 0, 'commands that failed': 0 };
    for (let tries = 0; counts.EIO + counts.ENOSPC < sized(faults); tries++) {
      expect(tries, 'runs that never reached their fault').toBeLessThan(2 * sized(faults) + 5);
      const call = tries === 0 ? commonest : deck.next().value;
      const errno = side === 'reads' || dice.oneIn(2) ? 'EIO' : 'ENOSPC';
      const { trial, outcome } = await run({
        FAULT_CALL: call,
        FAULT_AT: dice.between(1, usesOf(call)),
        FAULT_ERRNO: constants.errno[errno],
        FAULT_SPREADS: tries === 0 || dice.oneIn(2) ? ` ${calls.join(' ')} ` : '',
      });
      if (outcome.failed.length === 0) continue;
      counts[errno]++;
      const story = `${errno}, ${outcome.failed.length} times from ${outcome.failed[0]}:\n${outcome.stderr}`;
      if (outcome.status !== 0) {
        counts['commands that failed']++;
        expect(outcome.status, story).toBe(trial.failure);
        expect(outcome.stderr, story).toMatch(SAID[errno]);
        expect(outcome.stderr, story).not.toMatch(/this is a bug|\n\s+at /);
      } else {
        // A job can do without its own records, and without a hint to the file system, but not without a sync.
        // A backup is whole without the mark that follows its manifest, if the command says that the mark failed.
        const isMarkExcused = outcome.stderr.includes('is complete, but verify could not tell');
        const isOfMark = (line: string) => /\/committed\b/.test(line) || line.endsWith(`sync ${trial.to}`);
        const mattering = outcome.failed.filter((line) => !/\/jobs\b/.test(line) && !(isMarkExcused && isOfMark(line)));
        expect(
          mattering.filter((line) => /^FAILED (write|sync) /.test(line)),
          story,
        ).toEqual([]);
      }
      await trial.expectSoundAfter(outcome).catch((cause) => Promise.reject(new Error(story, { cause })));
    }
    tally('disk faults', counts);
  });
});

test('a restore whose disk fails once its marker is gone is whole, and does not ask to be resumed', async () => {
  const run = async (fault = {}) => {
    const trial = await commands.restore();
    const env = { LD_PRELOAD: shim, DIRECT_BACKUP_READERS: '1', FAULT_UNDER: trial.to, ...fault };
    return { trial, outcome: await runTrial(trial, (FAULT_LOG) => ({ ...env, FAULT_LOG })) };
  };
  const { lines } = (await run()).outcome;
  const unmarked = lines.findLastIndex((line) => line.startsWith('remove '));
  const FAULT_AT = lines.slice(0, unmarked).filter((line) => line.startsWith('sync ')).length + 1;
  const { trial, outcome } = await run({ FAULT_CALL: 'sync', FAULT_AT, FAULT_ERRNO: constants.errno.EIO });
  expect(outcome).toMatchObject({ status: 1, stderr: expect.stringContaining('nothing to resume') });
  await trial.expectSoundAfter(outcome);
});
