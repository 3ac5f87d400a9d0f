import type { Command } from '../command.js';
import { flagName, OUTPUT_OPTIONS } from '../options/options.js';
import { backpressureCommand } from './backup/backpressure.js';
import { benchCommand } from './backup/bench.js';
import { pushCommand } from './backup/push.js';
import { setupCommand } from './backup/setup.js';
import { walPushCommand } from './backup/wal-push.js';
import { walStreamCommand } from './backup/wal-stream.js';
import { doctorCommand } from './check/doctor.js';
import { drillCommand } from './check/drill.js';
import { listCommand } from './check/list.js';
import { statusCommand } from './check/status.js';
import { verifyCommand } from './check/verify.js';
import { completionCommand } from './completion.js';
import { copyCommand } from './repository/copy.js';
import { forgetCommand } from './repository/forget.js';
import { initCommand } from './repository/init.js';
import { keyCommand } from './repository/key.js';
import { pinCommand, unpinCommand } from './repository/pin.js';
import { pruneCommand } from './repository/prune.js';
import { adoptCommand } from './restore/adopt.js';
import { eventsCommand } from './restore/events.js';
import { exportCommand } from './restore/export.js';
import { extractCommand } from './restore/extract.js';
import { mountCommand } from './restore/mount.js';
import { patroniBootstrapCommand } from './restore/patroni-bootstrap.js';
import { restoreCommand } from './restore/restore.js';
import { serveCommand } from './restore/serve.js';
import { walFetchCommand } from './restore/wal-fetch.js';

/** In the order of --help and the reference. */
export const COMMANDS: readonly Command[] = [
  pushCommand,
  restoreCommand,
  eventsCommand,
  extractCommand,
  serveCommand,
  mountCommand,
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
  walStreamCommand,
  patroniBootstrapCommand,
  backpressureCommand,
  setupCommand,
  benchCommand,
  completionCommand,
];

// What PostgreSQL puts for %p in restore_command.
const RECOVERY_PATH = /\bRECOVERY(XLOG|HISTORY)$/;
const SWITCHES = OUTPUT_OPTIONS.flatMap((name) => [flagName(name), `--no-${name}`]);

/**
 * The command that the arguments are meant for, even if they do not parse: a restore_command with a misplaced
 * option or a misspelt name must still fail as wal-fetch does. Never fails.
 */
export function intendedCommand(args: readonly string[]): Command | undefined {
  if (args.some((arg) => RECOVERY_PATH.test(arg))) return walFetchCommand;
  const first = afterCommonOptions(args);
  return (
    COMMANDS.find(({ name }) => name === first) ??
    [walFetchCommand, ...COMMANDS].find(({ name }) => args.includes(name))
  );
}

/** In a line that parses, this is the command. A later argument may be a repository or a source named like another. */
function afterCommonOptions(args: readonly string[]): string | undefined {
  return args.find((arg, at) => !SWITCHES.includes(arg) && !/^--config(=|$)/.test(arg) && args[at - 1] !== '--config');
}
