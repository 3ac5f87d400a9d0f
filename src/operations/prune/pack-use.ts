import assert from 'node:assert';
import { PACK_KINDS } from '../../repository/format/layout.js';
import type { Manifest } from '../../repository/format/manifest.js';

/** Which packs each backup names. A thousand backups can each name the same 300,000, so it keeps a bit for each. */
export class PackUse {
  readonly #numbers = new Map<string, number>();
  readonly #bitsByBackup = new Map<string, Uint8Array>();

  add({ summary, contents }: Manifest): void {
    const ids = PACK_KINDS.flatMap((kind) => Object.keys(contents.packs[kind]));
    for (const id of ids) if (!this.#numbers.has(id)) this.#numbers.set(id, this.#numbers.size);
    const bits = new Uint8Array((this.#numbers.size >> 3) + 1);
    for (const id of ids) {
      const number = this.#numbers.get(id) as number;
      bits[number >> 3] = (bits[number >> 3] as number) | (1 << (number & 7));
    }
    this.#bitsByBackup.set(summary.id, bits);
  }

  /** Whether any backup that was added names this pack. */
  isNamed(packId: string): boolean {
    return this.#numbers.has(packId);
  }

  /** Tells the packs that any of these backups names. Each must have been added. */
  of(backupIds: Iterable<string>): (packId: string) => boolean {
    const all = new Uint8Array((this.#numbers.size >> 3) + 1);
    for (const id of backupIds) {
      const bits = this.#bitsByBackup.get(id);
      assert(bits, `the packs of the backup ${id} are not known`);
      for (let at = 0; at < bits.length; at++) all[at] = (all[at] as number) | (bits[at] as number);
    }
    return (packId) => {
      const number = this.#numbers.get(packId);
      return number !== undefined && ((all[number >> 3] ?? 0) & (1 << (number & 7))) !== 0;
    };
  }
}
