// A fill can take hours, and whoever runs `pg_ctl restart` in that time needs the files to stay.
import { setTimeout as sleep } from 'node:timers/promises';
import { readPostmaster, visiblePid } from '../../postgres/postmaster-pid.js';
import type { PostmasterProcess } from '../../server/postmaster.js';
import type { WatchedServer } from './running.js';
import { signalServers } from './site.js';

const POLL_MS = 100;
/** pg_ctl takes a small part of this between the end of one postmaster and the next. */
const RESTART_MS = 3000;

/** `first`, and then each postmaster that takes its place in `dir`. */
export function throughRestarts(dir: string, first: PostmasterProcess, signal: AbortSignal): WatchedServer {
  let asked: 'SIGINT' | 'SIGQUIT' | undefined;
  async function followOthers(): Promise<boolean> {
    for (let seenMs = performance.now(); !signal.aborted; await sleep(POLL_MS)) {
      const pid = visiblePid(await readPostmaster(dir).catch(() => null));
      if (pid === null && (asked || performance.now() - seenMs > RESTART_MS)) break;
      if (pid === null) continue;
      seenMs = performance.now();
      if (asked) signalServers(dir, asked, pid);
    }
    return (await readPostmaster(dir).catch(() => undefined)) === null;
  }
  const ended = first.ended.then((isClean) => isClean && followOthers());
  return {
    complaints: first.complaints,
    ended,
    stop(how) {
      asked = how;
      void first.stop(how);
      return ended;
    },
  };
}
