import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { DirectFile } from '../io/direct-file.js';
import { setCourteous } from '../linux/scheduling.js';
import { admitRead, type Caps, readBytesMax } from './caps.js';
import { book } from './rate-limiter.js';
import type { SharedPace } from './shared-pace.js';

/** The largest memory page, so that a read can be cut at any multiple. */
const SLICE_UNIT_BYTES = 64 * 1024;
/** A paced read takes no more than this much of the rate. */
const SLICE_SECONDS = 0.05;
/** A waiting worker notices within this long that the pace has risen. */
const WAIT_POLL_MS = 50;

/** Keeps one thread's reads and writes at the job's pace and within its caps. */
export class Throttle {
  readonly #sharedPace: SharedPace;
  readonly #caps: Caps;
  readonly #turns = pLimit(1);

  constructor(sharedPace: SharedPace, caps: Caps) {
    this.#sharedPace = sharedPace;
    this.#caps = caps;
  }

  /** Like `file.read`, in as many pieces as the pace and the caps ask for. */
  async read(file: DirectFile, target: Uint8Array, position: number): Promise<number> {
    const slices: { readonly bytes: number; readonly reading: Promise<number> }[] = [];
    await this.#turns(async () => {
      for (let at = 0; at < target.length; ) {
        const slice = target.subarray(at, at + this.#sliceBytes());
        const from = position + at;
        await admitRead(this.#caps, slice.length);
        await this.#admit(slice.length);
        const reading = this.#sharedPace.track(slice.length, () => file.read(slice, from));
        slices.push({ bytes: slice.length, reading });
        at += slice.length;
        await this.#whileShared(reading);
      }
    });
    // The buffer is the kernel's until every piece has ended.
    await Promise.allSettled(slices.map(({ reading }) => reading));
    let filled = 0;
    for (const { bytes, reading } of slices) {
      const got = await reading;
      filled += got;
      if (got < bytes) break;
    }
    return filled;
  }

  async write<Result>(bytes: number, transfer: () => Promise<Result>): Promise<Result> {
    const { writing } = await this.#turns(async () => {
      await this.#admit(bytes);
      const writing = this.#sharedPace.track(bytes, transfer);
      await this.#whileShared(writing);
      return { writing };
    });
    return writing;
  }

  /** Resolves when it is time to fetch this much from a repository, whose storage keeps the caps itself. */
  fetch(bytes: number): Promise<void> {
    return this.#turns(() => this.#admit(bytes));
  }

  #sliceBytes(): number {
    const { bytesPerSecond, readBytesMax: paced } = this.#sharedPace.pace;
    const smooth = Math.max(1, Math.floor((bytesPerSecond * SLICE_SECONDS) / SLICE_UNIT_BYTES)) * SLICE_UNIT_BYTES;
    return Math.min(paced, smooth, readBytesMax(this.#caps));
  }

  async #admit(bytes: number): Promise<void> {
    const sharedPace = this.#sharedPace;
    const perSecond = sharedPace.pace.bytesPerSecond;
    setCourteous(sharedPace.isYielding);
    if (Number.isFinite(perSecond)) {
      let waitMs = book({ perSecond, paidAtNs: sharedPace.memory.paidAtNs }, bytes);
      while (waitMs >= 1) {
        const napMs = Math.min(waitMs, WAIT_POLL_MS);
        await sleep(napMs);
        waitMs -= napMs * Math.max(1, sharedPace.pace.bytesPerSecond / perSecond);
      }
    }
    sharedPace.noteBytes(bytes);
  }

  /** On a disk that others use, a thread has one transfer in flight. Its failure is for whoever awaits it later. */
  async #whileShared(transfer: Promise<unknown>): Promise<void> {
    const settled = transfer.catch(() => {});
    if (Number.isFinite(this.#sharedPace.pace.readBytesMax)) await settled;
  }
}
