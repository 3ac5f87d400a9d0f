// The process that wal-push leaves behind while WAL is busy, which saves starting Node and connecting for each segment.
// On any trouble it just ends: the launcher then starts wal-push, which tries for itself and reports.
import { mkdtempSync } from 'node:fs';
import { serveLauncher } from '../../operations/wal-push/helper.js';
import { HELPER_SPOOL_PREFIX, readHelperOptions } from '../../operations/wal-push/helper-spool.js';
import { removeOwnSpool } from '../../workers/spools.js';
import { printable } from '../output/escape.js';

const spool = mkdtempSync(HELPER_SPOOL_PREFIX);
const controller = new AbortController();

for (const signal of ['SIGTERM', 'SIGINT', 'SIGHUP']) process.on(signal, () => controller.abort());
process.on('uncaughtException', end);
const options = { ...readHelperOptions(), signal: controller.signal };
serveLauncher(spool, options, (warning) => `warning: ${printable(warning)}`).then(end, end);

function end(): void {
  try {
    removeOwnSpool(spool);
  } finally {
    process.exit(0);
  }
}
