// What a restore that leaves replay to the server tells its restore_command.
import { join, resolve } from 'node:path';
import * as v from 'valibot';
import { BackupError } from '../../common/errors.js';
import { linkStatus, linkTarget } from '../../common/live-files.js';
import { readIfPresent } from '../../common/optional-file.js';
import { shellWord } from '../../common/text.js';
import { digestSegment, joinDigests, type SegmentDigest } from '../../postgres/wal/digest.js';
import { RECORD_PREFIX_BYTES } from '../../postgres/wal/record.js';
import { parseSegmentName, segmentName, type WalSegment } from '../../postgres/wal/segment.js';
import type { ArchiveReaders } from './readers.js';

const FetchPlan = v.object({
  /** The first and last name of each run of segments that recovery cannot do without. */
  needs: v.array(v.tuple([v.string(), v.string()])),
  /** Those that are in pg_wal as recovery is to have them. */
  staged: v.array(v.string()),
  /** Whether any other segment may be fetched. */
  goesOn: v.boolean(),
  /** The locations at which replay may create a tablespace, by OID. */
  tablespaces: v.array(v.object({ oid: v.number(), location: v.string() })),
});
export type FetchPlan = v.InferOutput<typeof FetchPlan>;

export type WalSource = Pick<ArchiveReaders, 'read' | 'confirmMiss'>;

interface Cluster {
  readonly dir: string;
  readonly version: number;
  readonly segmentBytes: number;
}

/** `readers`, kept to the plan at `path`. The end of recovery removes that file, and then they are free. */
export async function keptToPlan(
  readers: ArchiveReaders,
  path: string | undefined,
  cluster: Cluster,
): Promise<WalSource> {
  const text = path === undefined ? null : await readIfPresent(resolve(cluster.dir, path));
  if (text === null) return readers;
  const plan = parsePlan(text, path as string);
  const isNeeded = (name: string): boolean => plan.needs.some(([first, last]) => first <= name && name <= last);
  const segmentOf = (name: string): WalSegment | null => parseSegmentName(name, cluster.segmentBytes);
  const isWithheld = (name: string): boolean =>
    plan.staged.includes(name) || (!plan.goesOn && segmentOf(name) !== null && !isNeeded(name));
  return {
    async read(name, target) {
      const content = isWithheld(name) ? null : await readers.read(name, target);
      const segment = segmentOf(name);
      if (content && segment && plan.goesOn) await refuseStrangeTablespace(readers, plan, cluster, segment, content);
      return content;
    },
    async confirmMiss(name) {
      if (isWithheld(name)) return;
      await readers.confirmMiss(name);
      if (!segmentOf(name) || !isNeeded(name)) return;
      throw new BackupError('WAL_MISSING', `${name} was in the archive when this restore was planned, and is not now`, {
        hint: 'prune may have deleted it; put it back and start the server again, or run the restore again with --delta',
      });
    },
  };
}

function parsePlan(text: string, path: string): FetchPlan {
  try {
    return v.parse(FetchPlan, JSON.parse(text));
  } catch (cause) {
    throw new BackupError('USAGE', `${path} is not a plan that restore wrote`, {
      hint: 'run the restore again with --delta',
      cause,
    });
  }
}

// On the original's host, the path in such a record is the original's live tablespace.
async function refuseStrangeTablespace(
  readers: ArchiveReaders,
  plan: FetchPlan,
  { dir, version, segmentBytes }: Cluster,
  segment: WalSegment,
  content: Buffer,
): Promise<void> {
  const own = digestSegment(content, { version, startLsn: segment.startLsn, listsAll: true });
  const mayEndOne = own.head?.missingBytes === 0 && own.head.bytes <= RECORD_PREFIX_BYTES;
  let previous: SegmentDigest | null = null;
  for (let { timeline } = segment; mayEndOne && !previous && timeline > 0; timeline--)
    previous = await readers.digestOf(
      segmentName({ timeline, startLsn: segment.startLsn - BigInt(segmentBytes) }, segmentBytes),
    );
  for (const { oid, location } of joinDigests(previous, own).newTablespaces) {
    const link = join(dir, 'pg_tblspc', String(oid));
    if (plan.tablespaces.some((one) => one.oid === oid && one.location === location)) continue;
    if (linkStatus(link)?.isSymbolicLink() && linkTarget(link) === location) continue;
    throw new BackupError(
      'TARGET_IN_USE',
      `${segmentName(segment, segmentBytes)} creates tablespace ${oid} at ${location}, which the restore was not given`,
      {
        hint:
          `if that directory is this server's own, run \`ln -s ${shellWord(location)} ${shellWord(resolve(link))}\` and start it again; ` +
          'if the original uses it, restore a later backup with --tablespace-map',
      },
    );
  }
}
