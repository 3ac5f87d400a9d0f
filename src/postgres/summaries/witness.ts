import { basename, join } from 'node:path';
import { linkStatus } from '../../common/live-files.js';
import { parseSummaryName, SUMMARIES_PATH, summariesIn } from './file.js';

/** The server writes it anew at each start. */
const START_OPTIONS_PATH = 'postmaster.opts';

/**
 * A file that shows, for as long as it is there, that a data directory has gone on from a backup. One that was rolled
 * back in place keeps its identifier and timeline, and comes by the same LSNs again with other contents.
 */
export interface Witness {
  readonly path: string;
  readonly identity: string;
  /** Tells the server's run from any other. */
  readonly run?: string | undefined;
}

/** A WAL summary made since the backup started at `startLsn`, which outlasts a restart; else one for this run. */
export function findWitness(dir: string, startLsn: bigint): Witness | undefined {
  const newest = summariesIn(dir).at(-1);
  const path = newest && newest.endLsn >= startLsn ? `${SUMMARIES_PATH}/${newest.name}` : START_OPTIONS_PATH;
  const identity = identityOf(join(dir, path));
  return identity === null ? undefined : { path, identity, run: runOf(dir) ?? undefined };
}

/** Whether the directory has gone on from the end of the backup, which stopped at `stopLsn`. */
export function stillStands(dir: string, witness: Witness | undefined, stopLsn: bigint): boolean {
  if (!witness || identityOf(join(dir, witness.path)) !== witness.identity) return false;
  const summary = parseSummaryName(basename(witness.path));
  if (!summary || witness.run === runOf(dir)) return true;
  // A snapshot from the rest of the backup has that summary too. But a server that starts on one recovers as from a
  // crash, and the checkpoint with which it ends that also ends a summary, before the backup's last record.
  return !summariesIn(dir).some(({ endLsn }) => endLsn > summary.endLsn && endLsn < stopLsn);
}

function runOf(dir: string): string | null {
  return identityOf(join(dir, START_OPTIONS_PATH));
}

function identityOf(location: string): string | null {
  const status = linkStatus(location);
  return status && `${status.ino} ${status.mtimeNs}`;
}
