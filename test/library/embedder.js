// Makes each long call twice, aborted and then to its end, and prints what each reported and left behind.
import { createHook } from 'node:async_hooks';
import { getEventListeners } from 'node:events';
import { readdirSync, readlinkSync } from 'node:fs';
import { stat } from 'node:fs/promises';
import { Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { copy, exportBackup, prune, push, restore, verify } from 'direct-backup';

const SETTLE_MS = 20_000;
/** So slow that the call is still copying when it is aborted. */
const SLOW_BYTES_PER_SECOND = 200_000;
const ABORT_AT_COPYING_REPORT = 3;
/** The default pace, but late from the start, so that it does not wait for the other tests. */
const HURRIED = { finishWithin: '1s' };
const [dir, clusterDir, repo, scratch] = process.argv.slice(2);
const calls = {
  push: (options) => push({ dir, repos: [repo], ...options }),
  restore: (options, run) => restore({ dir: `${scratch}/${run}`, repo, ...options }),
  verify: (options) => verify({ repo, ...options }),
  copy: (options) => copy({ repo, to: `${scratch}/copy`, ...options }),
  export: (options) => exportBackup({ repo, output: new Writable({ write: (_, __, done) => done() }), ...options }),
  prune: (options) => prune({ repo, keepLast: 1, ...options }),
  'push of a cluster': (options) => push({ dir: clusterDir, repos: [`${scratch}/cluster`], ...options }),
};

// All of pacing runs but the drop to the idle class, in which workers would get no CPU beside the other tests.
const { dlopen } = process;
process.dlopen = (module, ...rest) => {
  dlopen(module, ...rest);
  if (module.exports.setThreadPolicy) module.exports.setThreadPolicy = () => 0;
};

// Unlike process.getActiveResourcesInfo(), this also sees timers that are unref'd.
const timers = new Set();
createHook({
  init: (id, type) => type === 'Timeout' && timers.add(id),
  destroy: (id) => timers.delete(id),
}).enable();

function target(fd) {
  try {
    return [`descriptor ${fd} ${readlinkSync(`/proc/self/fd/${fd}`)}`];
  } catch {
    return [];
  }
}

const holdings = () => [
  ...readdirSync('/proc/self/task').map((id) => `thread ${id}`),
  ...readdirSync('/proc/self/fd').flatMap(target),
  ...[...timers].map((id) => `timer ${id}`),
  ...process.eventNames().map((name) => `${process.listenerCount(name)} handlers of ${String(name)}`),
];

// On first use Node starts its own pool of threads, and opens descriptors for its streams and its resolver.
await import('node:dns');
await stat('.');
process.stdout.write('');
process.stderr.write('');
const before = holdings();
const leftBehind = async () => {
  await new Promise(setImmediate);
  return holdings().filter((held) => !before.includes(held));
};

const report = {};
for (const [name, call] of Object.entries(calls)) {
  for (const run of ['aborted', 'finished']) {
    const controller = new AbortController();
    const phases = [];
    const onProgress = ({ phase }) => {
      phases.push(phase);
      const isMidway = phases.filter((seen) => seen === 'copying').length >= ABORT_AT_COPYING_REPORT;
      if (run === 'aborted' && (isMidway || name === 'prune')) controller.abort();
    };
    const slowly = run === 'aborted' && name !== 'prune' && { maxReadRate: SLOW_BYTES_PER_SECOND };
    const outcome = await call({ signal: controller.signal, onProgress, ...HURRIED, ...slowly }, run).then(
      ({ ok = true }) => ok,
      ({ code, message }) => (code === 'ABORTED' ? code : message),
    );
    // The addon's threads end after a second without work, so they are waited for once, below.
    const left = (await leftBehind()).filter((held) => !held.startsWith('thread'));
    const listeners = getEventListeners(controller.signal, 'abort').length;
    report[`${name} ${run}`] = { outcome, hasReported: phases.length > 0, listeners, left };
  }
}
const deadline = performance.now() + SETTLE_MS;
while ((await leftBehind()).length > 0 && performance.now() < deadline) await sleep(50);
console.log(JSON.stringify({ report, left: await leftBehind() }));
