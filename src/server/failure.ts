import { BackupError } from '../common/errors.js';

const LINES_SHOWN = 6;
/** What PostgreSQL says when this host is at fault, each with its cure. */
const HOST_FAULTS: readonly (readonly [said: RegExp, hint: string])[] = [
  [/No space left on device|Disk quota exceeded/, 'free some space there, or choose a larger disk'],
  [/out of memory|Cannot allocate memory|signal 9|could not create (shared memory|semaphores)/, 'give it more memory'],
  [/incompatible with (server|operating system)/, "use a build of PostgreSQL, and locales, like the original's"],
  [
    /could not (access file|load library) "[^"]*(\$libdir|\.so)|resource manager with ID \d+ not registered/,
    "install the original's extensions on this host",
  ],
  [/Permission denied/, "let the server's user reach that directory and PostgreSQL's programs"],
];
const BACKUP_HINT = 'run `direct-backup verify`, and choose an earlier target or another backup';

/** One of PostgreSQL's programs failed on a restored cluster. */
export class ServerFailure extends BackupError {
  readonly said: string;
  /** Otherwise the backup or its WAL is at fault. */
  readonly isHostsFault: boolean;

  constructor(what: string, said: string) {
    const [, hint] = HOST_FAULTS.find(([pattern]) => pattern.test(said)) ?? [];
    super('RECOVERY_FAILED', `${what}: ${gist(said)}`, { hint: hint ?? BACKUP_HINT });
    this.said = said;
    this.isHostsFault = hint !== undefined;
  }
}

function gist(said: string): string {
  const lines = said.split('\n').flatMap((line) => line.trim() || []);
  const more = lines.length > LINES_SHOWN ? ` (and ${lines.length - LINES_SHOWN} more lines)` : '';
  return (lines.slice(0, LINES_SHOWN).join(' ') || 'it gave no reason') + more;
}
