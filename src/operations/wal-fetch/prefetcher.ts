// Fetches ahead of replay. prefetch-spool.ts says how it is spoken to.

import { existsSync, readFileSync, rmSync, watch, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { runJob } from '../../job/job.js';
import { openWalRepositories } from '../../mirrors/mirror-set.js';
import { SlowRepositories } from '../../mirrors/slow.js';
import { isAlive, readPostmaster } from '../../postgres/postmaster-pid.js';
import { isHistoryName } from '../../postgres/wal/segment.js';
import { countArrivals } from '../../storage/activity.js';
import { RETRY_POLICIES } from '../../storage/retry.js';
import { keptToPlan } from './fetch-plan.js';
import type { PrefetchOrders } from './prefetch-spool.js';
import { PrefetchWindow } from './prefetch-window.js';
import { ArchiveReaders } from './readers.js';

const IDLE_MS = 30_000;
/** After the last segment, PostgreSQL asks at once for the one before it and for some history files. */
const IDLE_AFTER_MISS_MS = 2000;
const CHECK_INTERVAL_MS = 100;
const REQUEST = /^([0-9A-Za-z.]+)(?: (\d+))?\n$/;

/** Serves until it fails or calls `end`, which must not return. */
export function servePrefetch({ setup, inputs }: PrefetchOrders, end: () => void): Promise<void> {
  const { spool, source, version, plan, segmentBytes } = setup;
  return runJob({}, async (job) => {
    const postmasterPid = (await readPostmaster('.'))?.pid;
    const wasRecovering = isRecovering();
    let idleMs = IDLE_MS;
    let askedAtMs = performance.now();
    let arrivals = 0;
    job.signal.addEventListener('abort', end);
    job.every(CHECK_INTERVAL_MS, async () => {
      const postmaster = await readPostmaster('.');
      const isSameRun = postmaster !== null && postmaster.pid === postmasterPid && isAlive(postmaster);
      const isIdle = performance.now() - askedAtMs > idleMs;
      if (!isSameRun || isIdle || !existsSync(spool) || (wasRecovering && !isRecovering())) end();
      if (arrivals === countArrivals()) return;
      arrivals = countArrivals();
      writeFileSync(join(spool, 'progress'), `${arrivals}\n`);
    });

    const mirrors = await openWalRepositories(job, inputs, {}, () => RETRY_POLICIES.walPrefetch);
    const slow = await SlowRepositories.load(mirrors, true);
    const archives = new ArchiveReaders(mirrors, { source, version, slow, warn: job.warn });
    const readers = await keptToPlan(archives, plan, { dir: '.', version, segmentBytes });
    const window = new PrefetchWindow(readers, setup);
    let lastMiss: string | undefined;
    const answer = async (name: string, token: string | undefined): Promise<void> => {
      if (lastMiss) rmSync(lastMiss, { force: true });
      if (token === undefined) return window.follow(name);
      if (await window.provide(name)) return;
      await readers.confirmMiss(name);
      lastMiss = join(spool, `miss-${token}`);
      writeFileSync(lastMiss, `${name}\n`);
      askedAtMs = performance.now();
      if (!isHistoryName(name)) idleMs = IDLE_AFTER_MISS_MS;
    };

    let lastRequest = '';
    const listen = (): void => {
      const path = join(spool, 'request');
      const request = existsSync(path) ? readFileSync(path, 'utf8') : '';
      const [, name, token] = REQUEST.exec(request) ?? [];
      if (name === undefined || request === lastRequest) return;
      lastRequest = request;
      askedAtMs = performance.now();
      if (!isHistoryName(name)) idleMs = IDLE_MS;
      answer(name, token).catch(end);
    };
    window.follow(setup.after);
    watch(spool, (_event, entry) => entry === 'request' && listen());
    listen();
    await new Promise(() => {});
  });
}

function isRecovering(): boolean {
  return existsSync('recovery.signal') || existsSync('standby.signal');
}
