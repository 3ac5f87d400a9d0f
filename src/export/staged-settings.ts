import { mkdirSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { encodePath } from '../io/path-bytes.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { BULK, FILE_BYTES_MAX } from '../postgres/config-tree.js';
import type { Entry, FileEntry } from '../repository/file-list.js';
import { planClusterSettings } from '../restore/cluster-settings.js';
import type { OrderedReader } from './ordered-reader.js';

/**
 * The configuration files that a restore would rewrite, with their new contents. That logic works on a directory, so
 * `stage`, an empty one, gets the backup's outline as empty files, each of which is filled when it is about to be read.
 */
export async function planSettings(
  entries: AsyncIterable<Entry>,
  options: {
    readonly stage: string;
    readonly sourceDir: string;
    readonly cluster: ClusterInfo;
    readonly reader: OrderedReader;
    readonly walClashes: boolean;
  },
): Promise<{ files: { path: string; content: Buffer }[]; warnings: string[] }> {
  const { stage, reader } = options;
  const unfilled = new Map<string, FileEntry>();
  for await (const entry of entries) {
    if (entry.path === '' || BULK.test(entry.path)) continue;
    const location = encodePath(join(stage, entry.path));
    if (entry.type === 'directory') mkdirSync(location);
    if (entry.type !== 'file' || entry.size > FILE_BYTES_MAX) continue;
    writeFileSync(location, '');
    unfilled.set(entry.path, entry);
  }

  // The planner takes any failure for a file that is not in the backup, and would go on with default settings.
  let failure: { error: unknown } | undefined;
  const beforeRead = async (location: string): Promise<void> => {
    const entry = unfilled.get(relative(stage, location));
    if (!entry) return;
    unfilled.delete(entry.path);
    try {
      writeFileSync(encodePath(location), await reader.contentOf(entry));
    } catch (error) {
      failure ??= { error };
      unfilled.clear();
    }
  };
  const { files, warnings } = await planClusterSettings({ ...options, dir: stage, keepArchiving: false, beforeRead });
  if (failure) throw failure.error;
  return { files, warnings: warnings.map((warning) => warning.replaceAll(stage, 'DIR')) };
}
