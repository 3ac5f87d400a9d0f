import { fileURLToPath } from 'node:url';
import { beforeAll, describe, expect, test } from 'vitest';
import { Dice } from '../../support/dice.js';
import { SEEDS, sized, tally } from '../../support/soak.js';
import { type Commands, prepareCommands, runTrial } from './commands.js';

const PRELOAD = fileURLToPath(new URL('dying-thread.cjs', import.meta.url));
/** The fewest that have a thread for their transfers. */
const MANY_WORKERS = 5;

let commands: Commands;
beforeAll(async () => {
  commands = await prepareCommands();
});

describe.each(SEEDS)('seed %i', (seed) => {
  test.for(
    [
      ['push of a directory', 'push-worker', { slice: 1, soak: 3 }],
      ['push of a server', 'push-worker', { slice: 0, soak: 2 }],
      ['push of a server', 'transfer-thread', { slice: 0, soak: 2 }],
      ['restore', 'restore-worker', { slice: 1, soak: 3 }],
      ['restore', 'transfer-thread', { slice: 0, soak: 2 }],
      ['verify', 'verify-worker', { slice: 0, soak: 3 }],
      ['verify', 'transfer-thread', { slice: 0, soak: 2 }],
      ['copy', 'copy-worker', { slice: 0, soak: 3 }],
      ['copy', 'transfer-thread', { slice: 1, soak: 2 }],
    ].filter(([, , deaths]) => sized(deaths) > 0),
  )('%s fails when a %s dies, and works the next time', async ([command, program, deaths]) => {
    const dice = new Dice(`${command} ${program} ${seed}`);
    const ways = dice.deal(['exit', 'quiet exit', 'uncaught error']);
    // How many messages a thread sends is learnt from the runs that end before the chosen one.
    let messages = sized({ slice: 4, soak: 16 });
    for (let died = 0; died < sized(deaths); ) {
      const trial = await commands[command]();
      const fault = { program, at: dice.between(1, messages), death: ways.next().value };
      const outcome = await runTrial(trial, (log) => ({
        NODE_OPTIONS: `--require ${JSON.stringify(PRELOAD)}`,
        DYING_THREAD: JSON.stringify({ ...fault, log }),
        DIRECT_BACKUP_READERS: String(program === 'transfer-thread' ? MANY_WORKERS : 1),
      }));
      const story = `${JSON.stringify(fault)}:\n${outcome.stderr}`;
      // The last message of a worker may only ask for more work, which the job does not wait for.
      if (outcome.status === 0) {
        messages = Math.min(fault.at - 1, outcome.lines.length);
        expect(messages, story).toBeGreaterThan(0);
      } else {
        died++;
        expect(outcome.failed, story).not.toEqual([]);
        expect(outcome.status, story).toBe(trial.failure);
        expect(outcome.stderr).toContain(`a ${program} thread died`);
      }
      await trial.expectSoundAfter(outcome);
    }
    tally('dying threads', { [program]: sized(deaths) });
  });
});
