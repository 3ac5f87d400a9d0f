import { BufferPool } from '../io/buffer-pool.js';
import type { DamageError } from '../repository/damage.js';
import type { LayerPacks } from '../repository/layer-writer.js';
import type { PackKind } from '../repository/layout.js';
import { PackWriter } from '../repository/pack-writer.js';
import type { Inheritance, SpanBase } from '../repository/span-base.js';
import { META_PACKS } from './budget.js';
import type { LaneContext } from './lane.js';
import type { PushSetup } from './push-task.js';
import { SpanBases } from './span-bases.js';
import type { LaneStorage } from './storage-channel.js';

/** A push lane's way into one repository. A failure there is reported, and from then on what is written is dropped. */
export class LaneOutlet {
  readonly packs: LayerPacks;
  readonly #bases: SpanBases;
  readonly #hasFailed: () => boolean;
  readonly #fail: (error: unknown) => void;

  constructor(storage: LaneStorage, number: number, { source, packBuffers, failed }: PushSetup, context: LaneContext) {
    this.#hasFailed = () => Atomics.load(failed, number) === 1;
    this.#fail = (error) => {
      context.failRepository(number, error);
      Atomics.store(failed, number, 1);
    };
    const packWriter = (kind: PackKind, buffers: BufferPool): PackWriter =>
      new PackWriter({
        kind,
        source,
        key: storage.key,
        buffers,
        store: async (name, data, pack) => {
          if (this.#hasFailed()) return;
          context.announce(number, pack);
          await storage.put(name, data).catch(this.#fail);
          context.settle(number, pack);
        },
      });
    this.packs = {
      data: packWriter('data', new BufferPool(packBuffers)),
      meta: packWriter('meta', new BufferPool(META_PACKS)),
    };
    this.#bases = new SpanBases(storage, source);
  }

  get hasFailed(): boolean {
    return this.#hasFailed();
  }

  async loadBases(spans: readonly (Inheritance | null)[]): Promise<(SpanBase | DamageError | null)[]> {
    if (this.#hasFailed()) return [];
    return this.#bases.load(spans).catch((error: unknown) => {
      this.#fail(error);
      return [];
    });
  }

  async flush(): Promise<void> {
    await Promise.all([this.packs.data.flush(), this.packs.meta.flush()]);
  }
}
