import { BackupError } from '../errors.js';
import { shellWord } from '../io/shell-word.js';
import type { OpenedRepository } from '../pipeline/open-repository.js';
import type { SourceIdentity } from '../repository/source-identity.js';
import type { DeltaTarget } from './delta-target.js';
import { repositoryWords } from './recovery-command.js';

/** More files than this are archived by a loop, which is shorter to read. */
const SEPARATE_COMMANDS_MAX = 4;
const DISCARD = 'add --discard-wal to lose it';

interface Unarchived {
  readonly target: DeltaTarget;
  /** The repositories that answer. */
  readonly opened: readonly OpenedRepository[];
  readonly source: SourceIdentity;
  /** The target is a sealed copy, whose WAL has no place in the original's archive. */
  readonly isSealed: boolean;
  /** Segments that the archive lacks, and those that it has with other content or damaged. */
  readonly absent: readonly string[];
  readonly conflicting: readonly string[];
  /** History files that it lacks. */
  readonly histories: readonly string[];
}

/** The refusal to destroy WAL, with the way to keep it. */
export function unarchivedWal(found: Unarchived): BackupError {
  const { target, opened, absent, conflicting } = found;
  const url = opened.map(({ repository }) => repository.storage.url).join(' or ');
  const wal = describeWal([...absent, ...conflicting]);
  const message = `a delta restore into ${target.dir} would destroy WAL that is not in ${url}: ${wal}`;
  return new BackupError('WAL_UNARCHIVED', message, { hint: hintFor(found) });
}

export function describeWal(segments: readonly string[]): string {
  const [first, ...others] = [...segments].sort();
  return others.length === 0 ? `segment ${first}` : `${segments.length} segments, ${first} to ${others.at(-1)}`;
}

function hintFor(found: Unarchived): string {
  const { control } = found.target;
  const aside = `copy pg_wal aside if its commits may be needed, and ${DISCARD}`;
  if (found.isSealed) {
    const backUp = `direct-backup push ${shellWord(found.target.dir)} --source NAME`;
    return `this is a sealed copy, and the WAL is its own; ${DISCARD}, after a backup under a new name if its commits are needed: ${backUp}`;
  }
  if (found.conflicting.length > 0) {
    return `the archive has other or damaged content for ${describeWal(found.conflicting)}, and never overwrites; ${aside}`;
  }
  if (!control) return `it cannot be archived without a sound pg_control; ${aside}`;
  // The last segment is unfinished. Only under its own name does recovery read it, and so reach the last commits; but
  // a server that went on writing it could then never archive it.
  const isStandby = control.state === 'shut down in recovery' || control.state === 'in archive recovery';
  const advice = isStandby
    ? 'this was a standby, so have its primary archive it (SELECT pg_switch_wal()); only if the primary is gone for good'
    : 'to keep its commits, and only if no other server goes on writing this timeline';
  return `${DISCARD}; or, ${advice}, archive it and never start the old server again: ${commandsFor(found)}`;
}

function commandsFor({ target, opened, source, histories, absent }: Unarchived): string {
  const options = [...repositoryWords(opened), ...(source.name === null ? [] : ['--source', source.name])];
  const push = (name: string): string => `direct-backup wal-push ${options.map(shellWord).join(' ')} pg_wal/${name}`;
  const names = [...histories, ...absent];
  const pushes =
    names.length <= SEPARATE_COMMANDS_MAX
      ? names.map(push).join(' && ')
      : `for name in ${names.join(' ')}; do ${push('$name')} || break; done`;
  return `cd ${shellWord(target.dir)} && ${pushes}`;
}
