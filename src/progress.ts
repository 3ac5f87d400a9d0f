/** How far a long call has come. Sent a few times a second, and whenever the phase changes. */
export interface Progress {
  readonly phase: 'starting' | 'checkpoint' | 'copying' | 'finishing';
  readonly bytesDone: number;
  /** An estimate while a backup runs. */
  readonly bytesTotal: number;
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
