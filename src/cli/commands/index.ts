import type { Command } from '../command.js';
import { adoptCommand } from './adopt.js';
import { backpressureCommand } from './backpressure.js';
import { benchCommand } from './bench.js';
import { completionCommand } from './completion.js';
import { copyCommand } from './copy.js';
import { doctorCommand } from './doctor.js';
import { drillCommand } from './drill.js';
import { exportCommand } from './export.js';
import { forgetCommand } from './forget.js';
import { initCommand } from './init.js';
import { keyCommand } from './key.js';
import { listCommand } from './list.js';
import { pinCommand, unpinCommand } from './pin.js';
import { pruneCommand } from './prune.js';
import { pushCommand } from './push.js';
import { restoreCommand } from './restore.js';
import { setupCommand } from './setup.js';
import { statusCommand } from './status.js';
import { verifyCommand } from './verify.js';
import { walFetchCommand } from './wal-fetch.js';
import { walPushCommand } from './wal-push.js';

/** In the order of --help and the reference. */
export const COMMANDS: readonly Command[] = [
  pushCommand,
  restoreCommand,
  adoptCommand,
  listCommand,
  verifyCommand,
  drillCommand,
  statusCommand,
  doctorCommand,
  pruneCommand,
  forgetCommand,
  pinCommand,
  unpinCommand,
  copyCommand,
  exportCommand,
  initCommand,
  keyCommand,
  walPushCommand,
  walFetchCommand,
  backpressureCommand,
  setupCommand,
  benchCommand,
  completionCommand,
];
