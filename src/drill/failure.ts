import { BackupError } from '../errors.js';

export const LARGER_DISK_HINT = 'choose a larger disk with --scratch';
const LINES_SHOWN = 6;
/** What PostgreSQL says when this host is at fault, each with its cure. */
const HOST_FAULTS: readonly (readonly [said: RegExp, hint: string])[] = [
  [/No space left on device|Disk quota exceeded/, LARGER_DISK_HINT],
  [/out of memory|Cannot allocate memory|signal 9|could not create (shared memory|semaphores)/, 'give it more memory'],
  [/incompatible with (server|operating system)/, "use a build of PostgreSQL, and locales, like the original's"],
  [/could not (access file|load library) "[^"]*(\$libdir|\.so)/, "install the original's extensions on this host"],
  [/Permission denied/, "let the server's user reach --scratch, this program, the repository and its key"],
];

/** The drill was held, and the backup did not pass. */
export class DrillFailure extends Error {}

export function unavailable(why: string, hint: string): BackupError {
  return new BackupError('DRILL_UNAVAILABLE', `cannot hold the drill: ${why}`, { hint });
}

/** Decides from what PostgreSQL said whether the host or the backup is at fault. */
export function blame(what: string, said: string): BackupError | DrillFailure {
  const message = `${what}: ${gist(said)}`;
  const fault = HOST_FAULTS.find(([pattern]) => pattern.test(said));
  if (fault) return unavailable(message, fault[1]);
  if (/could not restore file/.test(said) && !/is damaged/.test(said))
    return unavailable(message, "let the server's user read the repository and its key");
  return new DrillFailure(message);
}

function gist(said: string): string {
  const lines = said.split('\n').flatMap((line) => line.trim() || []);
  const more = lines.length > LINES_SHOWN ? ` (and ${lines.length - LINES_SHOWN} more lines)` : '';
  return (lines.slice(0, LINES_SHOWN).join(' ') || 'it gave no reason') + more;
}
