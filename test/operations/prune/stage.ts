import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { BackupError, list, push, restore, type Storage, verify } from '../../../src/index.js';
import { STALE_AFTER_MS } from '../../../src/repository/leases/records.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { describeTree, KIB, noise, treeOf } from '../../support/trees.js';
import { newPath } from '../push/scenario.js';

export const DAY_MS = 24 * 3600_000;
export const STALE_MS = STALE_AFTER_MS + 60_000;

export interface Call {
  readonly verb: 'put' | 'get' | 'readInto' | 'list' | 'delete';
  readonly name: string;
  readonly number: number;
}

/** A store in memory whose clock can be moved, and which jobs see through views that hold or fail their calls. */
export class Stage extends MemoryStorage {
  /** As if this much time had passed by the store's clock. */
  pass(ms: number) {
    for (const [name, { data, modifiedAt }] of this.objects) {
      this.objects.set(name, { data, modifiedAt: new Date(modifiedAt.getTime() - ms) });
    }
  }

  names(prefix = '') {
    return [...this.objects.keys()].filter((name) => name.startsWith(prefix)).sort();
  }

  clone() {
    const copy = new Stage();
    for (const [name, object] of this.objects) copy.objects.set(name, object);
    return copy;
  }

  /** Each call waits for `before`, and fails if that does. */
  view(before: (call: Call) => unknown): Storage {
    let number = 0;
    const step = async (verb: Call['verb'], name: string) => before({ verb, name, number: number++ });
    const stage = this;
    return {
      url: this.url,
      prepare: () => this.prepare(),
      close: () => this.close(),
      put: (name, data, options) => step('put', name).then(() => this.put(name, data, options)),
      get: (name, options) => step('get', name).then(() => this.get(name, options)),
      readInto: (name, at, target, options) =>
        step('readInto', name).then(() => this.readInto(name, at, target, options)),
      delete: (names, options) => step('delete', names[0]).then(() => this.delete(names, options)),
      async *list(prefix, options) {
        await step('list', prefix);
        yield* stage.list(prefix, options);
      },
    };
  }

  /** `meanwhile` runs just before the first call that `at` picks, and the job stands still until it has. */
  pausing(at: number | ((call: Call) => boolean), meanwhile: () => Promise<unknown>) {
    let pause: Promise<unknown> | undefined;
    const storage = this.view((call) => {
      if (typeof at === 'number' ? call.number === at : at(call)) pause ??= meanwhile();
      return pause;
    });
    return Object.assign(storage, { paused: () => pause });
  }

  /** Like a job on another host that is killed before the first call that `at` picks: nothing more arrives. */
  dying(at: (call: Call) => boolean) {
    let isDead = false;
    return this.view((call) => {
      isDead ||= at(call);
      if (isDead) throw new BackupError('STORAGE_FAILED', 'killed', { hint: 'none' });
    });
  }

  refusing(...verbs: Call['verb'][]) {
    return this.view(({ verb, name }) => {
      if (verbs.includes(verb)) throw new BackupError('STORAGE_DENIED', `cannot ${verb} ${name}`, { hint: 'none' });
    });
  }

  async ids() {
    return (await list({ repo: this })).backups.map(({ id }) => id);
  }

  async expectWhole() {
    expect((await verify({ repo: this, quick: true })).problems).toEqual([]);
  }
}

/** How many calls `job` makes when nothing disturbs it. */
export async function callsOf(stage: Stage, job: (repo: Storage) => Promise<unknown>) {
  const calls: Call[] = [];
  await job(stage.clone().view((call) => calls.push(call)));
  return calls;
}

/** A directory with backups of it. One file never changes, so all share its pack; each has a pack of its own too. */
export async function history(count: number, stage = new Stage()) {
  const dir = await treeOf({ still: noise(64 * KIB, 'still') });
  const trees = new Map<string, Record<string, string>>();
  let round = 0;
  const change = () => writeFileSync(join(dir, 'moving'), noise(64 * KIB, round++));
  const backUp = async (repo: Storage | string, more = {}) => {
    const tree = describeTree(dir);
    const result = await push({ dir, repos: [repo], readers: 1, changes: 'content', ...more });
    trees.set(result.id, tree);
    return result;
  };
  const expectRestores = async (repo: Storage | string, backup: string) => {
    const restored = await restore({ dir: await newPath(), repo, backup, readers: 1 });
    expect(describeTree(restored.dir)).toEqual(trees.get(backup));
  };
  for (let i = 0; i < count; i++) {
    change();
    await backUp(stage);
  }
  return { stage, dir, ids: [...trees.keys()], change, backUp, expectRestores };
}
