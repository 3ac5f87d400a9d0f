import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';
import { SlowestFirst } from './test/support/slowest-first.js';
import { sized } from './test/support/soak.js';

/** V8's flags for processes and threads that last seconds, on cores that are all busy. */
const SHORT_LIVED = [
  // Every job starts threads, and V8 would optimise the same code in each, just before it ends.
  '--no-opt',
  // A heap would be collected again and again as it grows, and the code that this drops compiled again.
  '--initial-old-space-size=256',
  '--no-flush-bytecode',
  '--single-threaded-gc',
];

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: 'test/support/global-setup.ts',
    setupFiles: 'test/support/file-setup.ts',
    // Processes rather than threads: tests change the environment, and servers end with the process that started them.
    pool: 'forks',
    execArgv: sized({ slice: SHORT_LIVED, soak: [] }),
    sequence: { sequencer: SlowestFirst },
    // Tests often wait for a server, a disk or a timer, and one more worker than cores takes up that time.
    maxWorkers: Math.min(availableParallelism() + 1, 8),
    testTimeout: 180_000,
    hookTimeout: 180_000,
  },
});
