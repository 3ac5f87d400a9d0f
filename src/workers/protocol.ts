import type { MessagePort } from 'node:worker_threads';
import type { MasterKey } from '../codec/cipher.js';
import { BackupError, type ErrorCode, toBackupError } from '../common/errors.js';
import type { Pack } from '../repository/packs/pack-writer.js';
import type { Caps } from '../throttle/caps.js';
import type { PaceMemory } from '../throttle/shared-pace.js';

/** What a worker thread starts with. */
export interface WorkerData<Setup> {
  readonly setup: Setup;
  readonly storages: readonly { readonly port: MessagePort; readonly key: MasterKey | null }[];
  readonly bytesDone: BigInt64Array;
  readonly caps: Caps;
  readonly pace: PaceMemory;
  /** Fetches from storage are what is paced, for a worker that neither reads nor writes files. */
  readonly pacesFetches: boolean;
  readonly threadName: string | undefined;
}

/** A null task asks the worker to store what it still holds. */
export interface ToWorker<Task> {
  readonly id: number;
  readonly task: Task | null;
}

export type FromWorker<Result> =
  | { readonly type: 'started' }
  | { readonly type: 'ready' }
  | { readonly type: 'done'; readonly id: number; readonly result: Result }
  | { readonly type: 'failed'; readonly error: WireError }
  | { readonly type: 'repository failed'; readonly repository: number; readonly error: WireError }
  | { readonly type: 'warning'; readonly warning: string }
  | { readonly type: 'pack started' | 'pack settled'; readonly repository: number; readonly pack: Pack };

/** A BackupError between threads. Cloning an Error would drop its code and its hint. */
export interface WireError {
  readonly code: ErrorCode;
  readonly message: string;
  readonly hint: string;
  readonly cause: Error | undefined;
}

export function toWire(error: unknown): WireError {
  const { code, message, hint, cause } = toBackupError(error);
  // A copy, since the original may hold things that cannot be cloned.
  const copy = cause instanceof Error ? Object.assign(new Error(cause.message), { stack: cause.stack }) : undefined;
  return { code, message, hint, cause: copy };
}

export function fromWire({ code, message, hint, cause }: WireError): BackupError {
  return new BackupError(code, message, { hint, cause });
}
