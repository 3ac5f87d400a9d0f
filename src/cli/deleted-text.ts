import type { ForgetResult, PruneResult } from '../index.js';
import { formatBytes, formatCount, formatDuration } from './format.js';

export function describeDeleted(result: PruneResult | ForgetResult): string {
  const { dryRun, removed, packs, walFiles, leftovers, bytesFreed, bytesRetained, seconds } = result;
  const counts = { backup: removed.length, pack: packs, 'WAL file': walFiles, leftover: leftovers };
  const parts = Object.entries(counts).flatMap(([noun, count]) => (count > 0 ? [formatCount(count, noun)] : []));
  if (parts.length === 0) return dryRun ? 'Would delete nothing' : 'Deleted nothing';
  const what = parts.join(', ').replace(/, ([^,]*)$/, ' and $1');
  if (bytesRetained > 0) {
    const kept = `the bucket keeps the ${formatBytes(bytesRetained)} as old versions until a lifecycle rule removes them`;
    return dryRun ? `Would delete ${what}; ${kept}` : `Deleted ${what} in ${formatDuration(seconds)}; ${kept}`;
  }
  const bytes = formatBytes(bytesFreed);
  return dryRun
    ? `Would delete ${what}, freeing ${bytes}`
    : `Deleted ${what}, freeing ${bytes}, in ${formatDuration(seconds)}`;
}
