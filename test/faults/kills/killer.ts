import { chmodSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, vi } from 'vitest';
import { spawnCli } from '../../support/cli.js';
import { Dice } from '../../support/dice.js';
import { tempDir } from '../../support/temp.js';
import { trapLibrary } from './trap.js';

/** Claims and commits take few calls, at the two ends of a job, so an even spread would seldom meet them. */
const END_CALLS = 40;
const NEVER = 0;

export interface Command {
  args: string[];
  cwd?: string;
  uid?: number;
}

export interface Aim {
  /** Only calls after this one are counted, such as `rename global/pg_control`. */
  from?: string;
  /** The server that the command runs is killed too. */
  withServer?: boolean;
}

/** Kills commands, with all their processes, at a seeded one of the calls by which they change a file or send something. */
export class Killer {
  readonly dice: Dice;
  /** Only those that met a live process. */
  kills = 0;
  /** For a failure's message. */
  last = '';
  #misses = 0;
  /** How many calls each kind of work took when it last ran to its end. */
  readonly #calls = new Map<string, number>();
  readonly #paces: Generator<string, never>;

  constructor(seed: string) {
    this.dice = new Dice(seed);
    this.#paces = this.dice.deal(['auto', 'off']);
  }

  /** False if the command succeeded first. So does the first of each `kind`, which is run to count its calls. */
  async kill(kind: string, command: Command, aim: Aim = {}): Promise<boolean> {
    const known = this.#calls.get(kind);
    const at = known === undefined ? NEVER : this.#choose(known);
    const pace = this.#paces.next().value;
    // It also holds for the commands that mend the kill.
    vi.stubEnv('DIRECT_BACKUP_PACE', pace);
    const { signal, status, stderr, calls } = await runTrapped(command, at, aim);
    this.last = `seed "${this.dice.seed}", kill ${this.kills + 1}: ${kind} at call ${at} of about ${known}, --pace ${pace}`;
    if (aim.withServer) this.last += ', with its server';
    if (signal === 'SIGKILL') {
      expect(calls, 'it was the trap that killed it').toBeGreaterThanOrEqual(Math.max(at, 1));
      this.kills++;
      return true;
    }
    expect(status, stderr).toBe(0);
    this.#calls.set(kind, calls);
    if (known !== undefined) expect(++this.#misses, 'kills that came too late').toBeLessThan(10 + this.kills);
    return false;
  }

  #choose(calls: number): number {
    const end = Math.min(END_CALLS, calls);
    const [first, last] = this.dice.pick([
      [1, end],
      [1, calls],
      [1, calls],
      [calls - end + 1, calls],
    ]);
    return this.dice.between(first, last);
  }
}

async function runTrapped({ args, ...options }: Command, at: number, { from, withServer }: Aim) {
  const counter = join(await tempDir(), 'counter');
  writeFileSync(counter, new BigInt64Array([0n, BigInt(at), 0n, 0n]));
  chmodSync(counter, 0o666);
  const env = {
    LD_PRELOAD: await trapLibrary(),
    TRAP_COUNTER: counter,
    TRAP_FROM: from,
    TRAP_ALL: withServer ? 'yes' : undefined,
  };
  // The trap kills its process group, so that must be the command's own.
  const outcome = await spawnCli(args, { ...options, env, detached: true }).outcome;
  return { ...outcome, calls: Number(new BigInt64Array(Uint8Array.from(readFileSync(counter)).buffer)[0]) };
}
