import assert from 'node:assert';
import { OBJECT_HEADER_BYTES } from '../../repository/format/envelope.js';
import type { Extent } from '../../repository/format/json.js';
import { PACK_KINDS, type PackKind, packName } from '../../repository/format/layout.js';
import type { Contents } from '../../repository/format/manifest.js';
import type { Pack } from '../../repository/packs/pack-writer.js';
import { dataExtentsOf, type Layer } from '../../repository/spans/file-list.js';

/** The packs that one push has stored or begun to store, and how much its backup uses of those and of older ones. */
export class PackLedger {
  /** The size of the packs that the push added. */
  bytes = 0;
  readonly #added = new Map<string, Pack>();
  readonly #used = { data: new Map<string, number>(), meta: new Map<string, number>() };

  readonly add = (pack: Pack): void => {
    this.#added.set(pack.id, pack);
    this.bytes += pack.bytes;
  };

  use(kind: PackKind, extents: readonly Extent[]): void {
    for (const [id, , bytes] of extents) this.#used[kind].set(id, (this.#used[kind].get(id) ?? 0) + bytes);
  }

  useLayer(layer: Layer): void {
    this.use('meta', [layer.index]);
    this.use('data', dataExtentsOf(layer));
  }

  addedNames(source: string): string[] {
    return [...this.#added.values()].map(({ kind, id }) => packName(kind, source, id));
  }

  /** The bytes used of packs that came neither from this push nor from `parent`. */
  bytesFromOthers(parent: Contents | undefined): number {
    return PACK_KINDS.flatMap((kind) =>
      [...this.#used[kind]].filter(([id]) => !this.#added.has(id) && parent?.packs[kind][id] === undefined),
    ).reduce((sum, [, bytes]) => sum + bytes, 0);
  }

  describe(sizeOfOlder: (id: string) => number | undefined): Pick<Contents, 'packs' | 'unused'> {
    const packs: Contents['packs'] = { data: {}, meta: {} };
    const unused: Contents['unused'] = {};
    for (const kind of PACK_KINDS) {
      for (const [id, usedBytes] of this.#used[kind]) {
        const bytes = this.#added.get(id)?.bytes ?? sizeOfOlder(id);
        assert(bytes !== undefined, `the backup needs pack ${id}, which is not stored`);
        packs[kind][id] = bytes;
        if (bytes > usedBytes + OBJECT_HEADER_BYTES) unused[id] = bytes - usedBytes - OBJECT_HEADER_BYTES;
      }
    }
    return { packs, unused };
  }
}
