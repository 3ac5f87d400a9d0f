import assert from 'node:assert';
import { Codec, type FrameCodec } from '../../codec/frame-codec.js';
import type { Frame } from '../format/envelope.js';
import type { FrameFetcher } from '../packs/frame-fetcher.js';
import { decodePlanned, type PlannedFrame } from './span-plan.js';

export interface DecodedFrame {
  readonly planned: PlannedFrame;
  readonly plain: Buffer;
  readonly isZero: boolean;
}

/** Frames of pages, decoded one by one in the order given. Fetching starts at once, and never waits to be asked. */
export class FrameQueue {
  readonly #fetcher: FrameFetcher;
  readonly #codec: FrameCodec;
  readonly #frames: AsyncGenerator<[PlannedFrame, Frame]>;
  #next: Promise<IteratorResult<[PlannedFrame, Frame]>>;

  constructor(fetcher: FrameFetcher, frames: readonly PlannedFrame[], codec: FrameCodec) {
    this.#fetcher = fetcher;
    this.#codec = codec;
    this.#frames = fetcher.fetch('data', frames);
    this.#next = this.#advance();
  }

  /** Resolves when the next frame has arrived. */
  async ready(): Promise<void> {
    await this.#next;
  }

  /** Decodes and checks the next frame, which is `planned`. */
  async take(planned: PlannedFrame, target: Buffer): Promise<DecodedFrame> {
    const next = await this.#next;
    assert(!next.done && next.value[0] === planned, 'frames are taken out of order');
    const [, frame] = next.value;
    const plain = decodePlanned(this.#fetcher.objectOf('data', planned.extent), planned, frame, target, this.#codec);
    this.#next = this.#advance();
    return { planned, plain, isZero: frame.codec === Codec.zeros };
  }

  /** Gives the fetcher's buffers back. */
  close(): void {
    this.#frames.return(undefined);
  }

  #advance(): Promise<IteratorResult<[PlannedFrame, Frame]>> {
    const next = this.#frames.next();
    next.catch(() => {}); // It is awaited in its turn.
    return next;
  }
}
