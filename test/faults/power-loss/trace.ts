import { lstatSync } from 'node:fs';
import { resolve } from 'node:path';

/** A system call that changed something on disk or synced it. `began` and `ended` order it among those of all threads. */
export interface Call {
  /** `change` is of contents or attributes. `open` makes the file unless it exists. */
  kind: 'open' | 'mkdir' | 'symlink' | 'link' | 'rename' | 'remove' | 'change' | 'sync' | 'acknowledge';
  path: string;
  /** Of a link or a rename. */
  from?: string;
  /** Of a sync: it covers the whole file system that holds `path`. */
  isBulk?: boolean;
  /** Of an open: it empties a file that exists. */
  truncates?: boolean;
  began: number;
  ended: number;
}

const CALLS_BY_KIND = {
  open: 'open openat',
  mkdir: 'mkdir mkdirat',
  symlink: 'symlink symlinkat',
  link: 'link linkat',
  rename: 'rename renameat renameat2',
  remove: 'unlink unlinkat rmdir',
  change:
    'write writev pwrite64 pwritev pwritev2 truncate ftruncate fallocate chmod fchmod fchmodat chown lchown fchown fchownat utimensat',
  sync: 'fsync fdatasync syncfs',
  /** Ways to write that are not followed here, so a trace that has one proves nothing. */
  unseen: 'io_submit io_uring_enter copy_file_range sendfile splice',
};
const KINDS = new Map(
  Object.entries(CALLS_BY_KIND).flatMap(([kind, names]) => names.split(' ').map((name) => [name, kind])),
);

/** `?` lets pass a call that this architecture does not have. */
export const STRACE_OPTIONS = `-f --seccomp-bpf -qq -y -s 8 -e signal=none -e 'trace=?${[...KINDS.keys()].join(',?')}'`;

/** Reads what strace wrote of a command that has just ended. Its lines are numbered from `firstLine`. */
export function parseTrace(text: string, { cwd, firstLine }: { cwd: string; firstLine: number }): Call[] {
  const calls: Call[] = [];
  const unfinished = new Map<string, { start: string; began: number }>();
  const lines = text.split('\n');
  const add = (whole: string, began: number, ended: number) => {
    const call = parseCall(whole, cwd);
    if (call) calls.push({ ...call, began: firstLine + began, ended: firstLine + ended });
  };
  for (const [number, line] of lines.entries()) {
    const [, thread = '', rest = ''] = /^(\d+) +(.*)$/.exec(line) ?? [];
    const start = /^(.*) <unfinished \.\.\.>$/.exec(rest)?.[1];
    const end = /^<\.\.\. \w+ resumed>(.*)$/.exec(rest)?.[1];
    const earlier = unfinished.get(thread);
    unfinished.delete(thread);
    if (start !== undefined) unfinished.set(thread, { start, began: number });
    else if (earlier && end !== undefined) add(earlier.start + end, earlier.began, number);
    else add(rest, number, number);
  }
  for (const { start, began } of unfinished.values()) add(`${start}) = ?`, began, lines.length - 1);
  // A change may reach the disk as soon as it begins, and a sync promises nothing until it ends.
  const timeOf = ({ kind, began, ended }: Call) => (kind === 'sync' ? ended : began);
  return calls.sort((a, b) => timeOf(a) - timeOf(b));
}

function parseCall(text: string, cwd: string): Omit<Call, 'began' | 'ended'> | null {
  const [, name = '', args = '', result] = /^(\w+)\((.*)\) += (\d|\?)/.exec(text) ?? [];
  const kind = KINDS.get(name) as Call['kind'] | 'unseen' | undefined;
  if (!kind || (kind === 'open' && !args.includes('O_CREAT'))) return null;
  if (kind === 'unseen') {
    if (name === 'io_submit' && !args.includes('IOCB_CMD_PWRITE')) return null;
    throw new Error(`cannot follow ${text}`);
  }
  const ofDescriptor = /^\d+<([^>]*)>/.exec(args)?.[1];
  const paths = [...args.matchAll(/"([^"]*)"/g)].map(([, path]) => resolve(cwd, path));
  const path = ofDescriptor ?? String(paths.at(-1));
  if (result === '?' && !tookEffect(kind, path)) return null;
  const from = kind === 'link' || kind === 'rename' ? paths[0] : undefined;
  return { kind, path, from, isBulk: name === 'syncfs', truncates: kind === 'open' && args.includes('O_TRUNC') };
}

/** For a call that a kill cut short. */
function tookEffect(kind: Call['kind'], path: string): boolean {
  const exists = lstatSync(path, { throwIfNoEntry: false }) !== undefined;
  return kind !== 'sync' && exists === (kind !== 'remove');
}
