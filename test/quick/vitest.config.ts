import base from '../../vitest.config.js';
import { modulesOf, readTree } from '../structure/modules.js';

/** Finds the programs of PostgreSQL and the object stores, so every helper that starts one imports it. */
const SERVER_TOOLS = 'test/support/servers/tools.ts';

/** The starts of paths under test/ whose files mostly take seconds each. Add to them when the run nears 30 seconds. */
const SLOW = [
  'cli/config/configured-repositories',
  'cli/options/environment',
  'cli/process',
  'cli/start/',
  'faults/',
  'io/direct-read-stream',
  'io/threads',
  'job/',
  'library/',
  'linux/cgroups/confine',
  'mirrors/',
  'operations/backpressure/release',
  'operations/bench/',
  'operations/key/',
  'operations/push/',
  'operations/restore/layered',
  'operations/restore/many-files',
  'operations/restore/open-files',
  'operations/verify/',
  'postgres/summaries/file',
  'repository/keys/',
  'repository/layers',
  'throttle/caps',
  'throttle/jobs',
];

const modules = modulesOf(readTree());
const needServers = new Set([SERVER_TOOLS]);
for (const needed of needServers) {
  for (const { path, imports } of modules) if (imports.some(({ from }) => from === needed)) needServers.add(path);
}
const include = modules
  .map(({ path }) => path)
  .filter((path) => path.endsWith('.test.ts') && !needServers.has(path))
  .filter((path) => !SLOW.some((start) => path.startsWith(`test/${start}`)));
const moved = SLOW.filter((start) => !modules.some(({ path }) => path.startsWith(`test/${start}`)));
if (moved.length > 0) console.warn(`No test is at ${moved.join(', ')}: correct SLOW in test/quick/vitest.config.ts`);

// Every test file that needs no server and is not slow: a new one joins by itself. `npm test` runs these too.
export default {
  ...base,
  test: { ...base.test, include, globalSetup: 'test/quick/global-setup.ts', setupFiles: 'test/quick/file-setup.ts' },
};
