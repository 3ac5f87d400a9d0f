import type { MessagePort } from 'node:worker_threads';
import type { MasterKey } from '../codec/cipher.js';
import type { Caps } from '../host/caps.js';
import type { PaceMemory } from '../host/pace-board.js';
import type { Pack } from '../repository/pack-writer.js';
import type { WireError } from './wire-error.js';

/** What a lane thread starts with. */
export interface LaneData<Setup> {
  readonly setup: Setup;
  readonly storages: readonly { readonly port: MessagePort; readonly key: MasterKey | null }[];
  readonly bytesDone: BigInt64Array;
  readonly caps: Caps;
  readonly pace: PaceMemory;
  /** Fetches from storage are what pacing gates, for a lane that neither reads nor writes files. */
  readonly pacesFetches: boolean;
  readonly threadName: string | undefined;
  /** Becomes 1 when another lane has taken over this one's tasks. */
  readonly retired: Int32Array;
}

/** A null task asks the lane to store what it still holds. */
export interface ToLane<Task> {
  readonly id: number;
  readonly task: Task | null;
}

export type FromLane<Result> =
  | { readonly type: 'started' }
  | { readonly type: 'ready' }
  | { readonly type: 'done'; readonly id: number; readonly result: Result }
  | { readonly type: 'failed'; readonly error: WireError }
  | { readonly type: 'repository failed'; readonly repository: number; readonly error: WireError }
  | { readonly type: 'warning'; readonly warning: string }
  /** Sent before the pack is stored, so that a failed job knows everything it may have left behind. */
  | { readonly type: 'pack'; readonly repository: number; readonly pack: Pack }
  /** The write has ended, one way or the other. */
  | { readonly type: 'pack settled'; readonly repository: number; readonly pack: Pack };
