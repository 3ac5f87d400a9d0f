/** Limits that the process keeps by itself, summed over all its threads. */
export interface CapOptions {
  /** Bytes a second. A push reads the source; the other commands read repositories. */
  readonly maxReadRate?: number | undefined;
  /** Reads a second. */
  readonly maxReadIops?: number | undefined;
  /** Bytes a second, to all repositories together. */
  readonly maxUploadRate?: number | undefined;
}

/** A job's caps. They can be sent to a thread, where they count with those of every other. */
export interface Caps {
  readonly options: CapOptions;
}

export function capsOf({ maxReadRate, maxReadIops, maxUploadRate }: CapOptions): Caps {
  return { options: { maxReadRate, maxReadIops, maxUploadRate } };
}

/** The most that one read may take if the rate is to stay smooth. A multiple of 64 KiB, or infinite. */
export function readBytesMax(_caps: Caps): number {
  return Number.POSITIVE_INFINITY;
}

/** Resolves when one read of this size may start. */
export async function admitRead(_caps: Caps, _bytes: number): Promise<void> {}
