// The process that wal-fetch leaves behind to fetch ahead of replay.
// On any trouble it just ends: the launcher then starts wal-fetch, which tries for itself and reports.
import { readPrefetchOrders } from '../../operations/wal-fetch/prefetch-spool.js';
import { servePrefetch } from '../../operations/wal-fetch/prefetcher.js';
import { removeOwnSpool } from '../../workers/spools.js';

const orders = readPrefetchOrders();

for (const event of ['SIGTERM', 'SIGINT', 'SIGHUP', 'uncaughtException']) process.on(event, end);
servePrefetch(orders, end).then(end, end);

// Always 0: a postmaster that is a container's first process adopts this one, and takes other codes for a crash.
function end(): void {
  try {
    removeOwnSpool(orders.setup.spool);
  } finally {
    process.exit(0);
  }
}
