// Ways to act at an exact point of the next push of a cluster, which stands still meanwhile.
import { onTestFinished, vi } from 'vitest';
import { ManifestBuilder } from '../../../src/operations/push/manifest-builder.js';
import { ClusterFiles } from '../../../src/operations/push/source/cluster-files.js';

type Action = () => Promise<unknown>;

/** Runs each action when the file at its path has been listed and is yet to be read. Returns the paths met. */
export function whileListing(actions: Record<string, Action>) {
  const interrupted: string[] = [];
  const { entries } = ClusterFiles.prototype;
  const spy = vi.spyOn(ClusterFiles.prototype, 'entries').mockImplementation(async function* () {
    spy.mockRestore();
    for await (const entry of entries.call(this)) {
      if (entry.path in actions) {
        await actions[entry.path]();
        interrupted.push(entry.path);
      }
      yield entry;
    }
  });
  onTestFinished(() => spy.mockRestore());
  return interrupted;
}

/** Runs `action` when every file of the tree has been read, and the backup is yet to stop. */
export function afterCopying(action: Action) {
  const { endList } = ManifestBuilder.prototype;
  const spy = vi.spyOn(ManifestBuilder.prototype, 'endList').mockImplementation(async function (list) {
    spy.mockRestore();
    await action();
    return endList.call(this, list);
  });
  onTestFinished(() => spy.mockRestore());
}
