import { findPostmaster } from '../backpressure/find-service.js';
import { allPids, readProcesses, titleOf } from '../backpressure/process-table.js';
import { parseTitle, prefixOf } from '../backpressure/titles.js';

/** Whether a primary, which alone has a WAL writer, lacks that process. False unless they can be seen from here. */
export async function runsWithout(dir: string, role: 'archiver' | 'logical replication launcher'): Promise<boolean> {
  const postmaster = await findPostmaster(dir, '/proc');
  if (!postmaster) return false;
  const children = [...readProcesses(allPids('/proc'), '/proc').values()].filter(
    ({ parent }) => parent === postmaster.pid,
  );
  const titles = children.map(({ pid }) => titleOf(pid, '/proc'));
  const prefix = prefixOf(titles);
  const roles = titles.map((title) => parseTitle(title, prefix)).map((title) => title.kind === 'server' && title.role);
  return roles.includes('walwriter') && !roles.includes(role);
}
