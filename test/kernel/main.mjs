// Runs inside the lab guest, where one emulated CPU is too slow for vitest.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { backpressureChecks } from './backpressure-checks.mjs';
import { cacheChecks } from './cache-checks.mjs';
import { confineChecks } from './confine-checks.mjs';
import { deviceChecks } from './device-checks.mjs';
import { fileSystemChecks } from './file-system-checks.mjs';
import { installChecks } from './install-checks.mjs';

assert(existsSync('/run/vm/init'), 'these checks format drives, so they run only in the guest: npm run test:kernel');

const filters = process.argv.slice(2);
const checks = Object.entries({
  ...deviceChecks,
  ...fileSystemChecks,
  ...cacheChecks,
  ...confineChecks,
  ...backpressureChecks,
  ...installChecks,
}).filter(([title]) => filters.length === 0 || filters.some((filter) => title.includes(filter)));
let failed = 0;
for (const [title, check] of checks) {
  const startedAtMs = performance.now();
  try {
    const figures = await check();
    const seconds = Math.round((performance.now() - startedAtMs) / 1000);
    console.log(`ok    ${title} (${seconds} s)${figures ? `\n      ${figures}` : ''}`);
  } catch (error) {
    failed++;
    console.log(`FAIL  ${title}\n${error.stack}`);
  }
}
console.log(`${checks.length - failed} passed, ${failed} failed`);
process.exitCode = failed > 0 || checks.length === 0 ? 1 : 0;
