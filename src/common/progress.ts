/** How far a long call has come. Sent a few times a second, and whenever the phase changes. */
export interface Progress {
  readonly phase: 'starting' | 'checkpoint' | 'copying' | 'replaying' | 'finishing' | 'serving';
  /** While a restore is replaying, both count WAL. */
  readonly bytesDone: number;
  /** An estimate while a backup runs. */
  readonly bytesTotal: number;
  /** While it is replaying: the time of the last commit so far, in ISO 8601. */
  readonly reachedTime?: string;
}

/** What every long call takes. */
export interface JobOptions {
  /** Stops the job. The call cleans up, then rejects with the code `ABORTED`. */
  readonly signal?: AbortSignal | undefined;
  readonly onProgress?: ((progress: Progress) => void) | undefined;
  /** Hears each warning as it arises. The result lists them too. */
  readonly onWarning?: ((warning: string) => void) | undefined;
  /** The process does nothing else, so pacing may lower the priority of all its threads, for good. */
  readonly ownsProcess?: boolean | undefined;
}
