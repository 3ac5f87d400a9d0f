import { afterAll, vi } from 'vitest';
import { cleanUpFile } from './cleanup.js';
import { homeVariables } from './servers/environment.js';
import { tempDir } from './temp.js';

// Files run side by side, so each has its own default repository and remembered state.
Object.assign(process.env, homeVariables(await tempDir()));
afterAll(cleanUpFile);

// They also keep every CPU busy, so a job would yield to the other tests. Those about pacing ask for it.
process.env.DIRECT_BACKUP_PACE = 'off';
vi.mock('../../src/job/pacer.js', async (original) => {
  const { Pacer } = await original<typeof import('../../src/job/pacer.js')>();
  return {
    Pacer: class extends Pacer {
      constructor(job, options, urgency) {
        super(job, { ...options, pace: options.pace ?? 'off' }, urgency);
      }
    },
  };
});
