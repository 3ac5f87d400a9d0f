import type { DamageError } from '../../repository/format/damage.js';

const FILES_NAMED_MAX = 100;

/** A part of a timeline that a fault puts out of reach. */
export interface LostTime {
  readonly source: string;
  readonly timeline: number;
  readonly from: string;
  /** Null when no later backup ends it. */
  readonly to: string | null;
}

/** One damaged or missing object, and what depends on it. */
export interface Problem {
  readonly object: string;
  readonly message: string;
  readonly backups: string[];
  /** The first of the files that cannot be restored, where that is known. */
  readonly files: string[];
  /** For a fault in WAL. */
  readonly times: readonly LostTime[];
  /** For a fault in a pack, what stores its pages again: the next push, or a full one if the pack could not be marked. */
  readonly cure: 'push' | 'full push' | null;
}

/** Gathers findings by object. */
export class Problems {
  readonly #byObject = new Map<string, Problem>();

  get all(): Problem[] {
    return [...this.#byObject.values()];
  }

  add({ object, message }: { readonly object: string; readonly message: string }, backup: string, file?: string): void {
    const problem = this.#byObject.get(object) ?? { object, message, backups: [], files: [], times: [], cure: null };
    this.#byObject.set(object, problem);
    if (!problem.backups.includes(backup)) problem.backups.push(backup);
    if (file !== undefined && problem.files.length < FILES_NAMED_MAX && !problem.files.includes(file))
      problem.files.push(file);
  }

  /** For what is found only once: a WAL file, the marker, a key slot, a record or a mark. */
  set({ object, message }: DamageError, backups: string[] = [], times: readonly LostTime[] = []): void {
    this.#byObject.set(object, { object, message, backups, files: [], times, cure: null });
  }

  setCure(object: string, cure: Problem['cure']): void {
    const problem = this.#byObject.get(object);
    if (problem) this.#byObject.set(object, { ...problem, cure });
  }

  /** Drops a backup from the findings, and those that concerned no other. */
  forget(backup: string): void {
    for (const { object, backups } of this.all.filter((problem) => problem.backups.includes(backup))) {
      backups.splice(backups.indexOf(backup), 1);
      if (backups.length === 0) this.#byObject.delete(object);
    }
  }
}
