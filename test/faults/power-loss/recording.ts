import { execFileSync } from 'node:child_process';
import { readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { runCli } from '../../support/cli.js';
import { makeOwnedScratch, SERVER_OWNER } from '../../support/servers/scratch.js';
import { tally } from '../../support/soak.js';
import { tempDir } from '../../support/temp.js';
import { trapLibrary } from '../kills/trap.js';
import { Disk } from './disk.js';
import { type Call, parseTrace, STRACE_OPTIONS } from './trace.js';

/** Says what is wrong with making `call` while the disk is as it is. */
export type Rule = (call: Call, disk: Disk) => string[];

interface RunOptions {
  cwd?: string;
  env?: NodeJS.ProcessEnv;
}

/** The system calls of one command after another, as the servers' user, with no power loss in between. */
export class Recording {
  readonly calls: Call[] = [];
  readonly #initial: string[];
  #lines = 0;

  /** What is below `root` by now counts as durable. */
  constructor(
    readonly root: string,
    readonly rule: Rule,
  ) {
    this.#initial = pathsBelow(root);
  }

  /** Runs a command that must succeed and must keep the rule, and returns its result. */
  async run(args: string[], options: RunOptions = {}) {
    const { status, stdout, stderr } = await this.#trace(args, '', options);
    expect(status, stderr).toBe(0);
    this.calls.push({ kind: 'acknowledge', path: this.root, began: this.#lines, ended: this.#lines++ });
    const { disk, faults } = this.#replay(this.calls);
    const isBelow = (path: string) => path.startsWith(this.root);
    expect(disk.paths.filter(isBelow), 'the trace accounts for every name').toEqual(pathsBelow(this.root));
    expect(faults.slice(0, 5)).toEqual([]);
    tally('power loss', { 'commands traced': 1 });
    return args.includes('--json') ? JSON.parse(stdout) : null;
  }

  /** Kills a command between a call, such as `link /backups/`, and the sync that should follow it. */
  async killAfter(call: string, args: string[], options: RunOptions = {}): Promise<void> {
    const trap = `setsid env LD_PRELOAD='${await trapLibrary()}' TRAP_AFTER='${call}'`;
    const { status, stderr } = await this.#trace(args, trap, options);
    expect(status, stderr).not.toBe(0);
    const pattern = new RegExp(call.replace(/^\w+ /, ''));
    expect(this.#replay(this.calls).disk.atRisk(pattern), `unsynced after ${call}`).not.toEqual([]);
    tally('power loss', { 'commands killed before a sync': 1 });
  }

  /** What would have been wrong without these syncs. */
  faultsWithout(isDropped: (sync: Call) => boolean): string[] {
    const left = this.calls.filter((call) => call.kind !== 'sync' || !isDropped(call));
    expect(left.length).toBeLessThan(this.calls.length);
    return this.#replay(left).faults;
  }

  #replay(calls: readonly Call[]) {
    const disk = new Disk(this.#initial);
    const faults: string[] = [];
    for (const call of calls) {
      faults.push(...this.rule(call, disk).map((fault) => fault.replaceAll(`${this.root}/`, '')));
      disk.apply(call);
    }
    return { disk, faults };
  }

  async #trace(args: string[], trap: string, { cwd = '/', env }: RunOptions) {
    const scratch = await ownedRoot();
    const [node, trace] = [join(scratch, 'node'), join(scratch, 'trace')];
    const line = `exec strace ${STRACE_OPTIONS} -o '${trace}' ${trap} '${process.execPath}' "$@"`;
    writeFileSync(node, `#!/bin/sh\n${line}\n`, { mode: 0o755 });
    const outcome = await runCli(args, { cwd, uid: SERVER_OWNER.uid, env: { ...env, DIRECT_BACKUP_NODE: node } });
    const text = readFileSync(trace, 'utf8');
    this.calls.push(...parseTrace(text, { cwd, firstLine: this.#lines }));
    this.#lines += text.split('\n').length;
    return outcome;
  }
}

/** An empty directory of the servers' user, by the path that a trace shows. */
export async function ownedRoot(): Promise<string> {
  return realpathSync(await makeOwnedScratch('disk', await tempDir()));
}

function pathsBelow(root: string): string[] {
  return execFileSync('find', [root], { encoding: 'utf8', maxBuffer: 2 ** 26 })
    .trimEnd()
    .split('\n')
    .sort();
}
