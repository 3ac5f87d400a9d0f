// A lease holds off `prune` only while its job lives. After a crash, a fill still needs its backup, so that is pinned.
import { within } from '../../common/async.js';
import { messageOf } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import type { MirroredBackup } from '../../mirrors/backup.js';
import type { Repositories } from '../../mirrors/first-answer.js';
import { listMarks, markName, setMark } from '../../repository/records/marks.js';
import type { ListedBackup } from '../../repository/repository.js';
import { requirePinInTime } from '../pin/pin.js';
import type { Site } from './site.js';
import type { State } from './state.js';

const RELEASE_TIMEOUT_MS = 5000;

/** Wherever it may, until `job` ends with nothing left to resume. One that somebody else has set is left to them. */
export async function pinBackup(job: Job, stored: MirroredBackup, backup: ListedBackup, site: Site): Promise<void> {
  const { id, source } = backup;
  const pinIn = async (number: number): Promise<void> => {
    const repository = stored.repositories.at(number);
    const { url } = repository.storage;
    try {
      if ((await listMarks(repository, 'pinned', source)).has(id)) return;
      const others = (site.state?.pins ?? []).filter((pin) => pin.url !== url || pin.backup !== id);
      await site.update({ pins: [...others, { url, source, backup: id }] });
      await setMark(repository, 'pinned', source, id).catch(async (error: unknown) => {
        await site.update({ pins: site.state?.pins.filter((pin) => pin.url !== url || pin.backup !== id) ?? [] });
        throw error;
      });
      await requirePinInTime(repository, backup);
    } catch (error) {
      if (job.signal.aborted) return;
      job.warn(
        `backup ${id} could not be pinned in ${url}, so run no prune there until the download has ended: ${messageOf(error)}`,
      );
    }
  };
  const pinning = Promise.all(stored.holders.map(pinIn));
  job.defer(async () => {
    await pinning;
    if (site.state?.phase !== 'filling') await releasePins(job, stored.repositories, site);
  });
  await pinning;
}

export async function releasePins(job: Job, repositories: Repositories | null, site: Site): Promise<void> {
  const pins = site.state?.pins ?? [];
  await unpin(job, repositories, pins);
  if (pins.length > 0) await site.update({ pins: [] });
}

/** Those of a fill that was killed before it had anything to keep. Only `site` still knows of them. */
export async function releaseEarlierPins(job: Job, repositories: Repositories | null, site: Site): Promise<void> {
  const pins = site.earlierPins;
  site.earlierPins = [];
  await unpin(job, repositories, pins);
}

/** It works after an abort too, and warns of each that stays. */
async function unpin(job: Job, repositories: Repositories | null, pins: State['pins']): Promise<void> {
  for (const { url, source, backup } of pins) {
    const { storage } = repositories?.opened.find(({ repository }) => repository.storage.url === url)?.repository ?? {};
    const release = async (signal: AbortSignal): Promise<boolean> => {
      await storage?.delete([markName('pinned', source, backup)], { signal });
      return storage !== undefined;
    };
    if ((await within(RELEASE_TIMEOUT_MS, release).catch(() => false)) !== true)
      job.warn(
        `backup ${backup} stays pinned in ${url}, and need not be; run \`direct-backup unpin ${backup}\` where that may delete`,
      );
  }
}
