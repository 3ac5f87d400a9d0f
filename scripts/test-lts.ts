import { spawnSync } from 'node:child_process';
import { delimiter } from 'node:path';
import { checkoutPath } from './checkout.js';
import { ensureMinio, ensureNode, ensurePostgres, ensurePrograms } from './install.js';
import { runScript } from './run-script.js';

const NEWEST_NODE_LTS = 26;
/** What leans on Node itself: threads, streams, the addons, and a round trip. Node-API addons need no rebuild. */
const CORE_TESTS = [
  'test/library',
  'test/io/threads.test.ts',
  'test/io/direct-read-stream.test.ts',
  'test/operations/push/source/plain-directory.test.ts',
];

await runScript(() => {
  ensurePostgres();
  ensureMinio();
  ensurePrograms(['openssl']);
  const bin = ensureNode(NEWEST_NODE_LTS);
  const tests = process.argv.length > 2 ? process.argv.slice(2) : CORE_TESTS;
  const { status } = spawnSync(`${bin}/node`, ['node_modules/vitest/vitest.mjs', 'run', ...tests], {
    cwd: checkoutPath(''),
    env: { ...process.env, PATH: `${bin}${delimiter}${process.env.PATH}` },
    stdio: 'inherit',
  });
  if (status !== 0) throw new Error(`The tests failed on Node.js ${NEWEST_NODE_LTS}`);
});
