import { findPostmaster } from '../backpressure/cgroups/find-service.js';
import { allPids, readProcesses, titleOf } from '../backpressure/cgroups/process-table.js';
import { parseTitle, prefixOf } from '../backpressure/cgroups/titles.js';

/** Whether a primary, which alone has a WAL writer, lacks that process. False unless they can be seen from here. */
export async function runsWithout(dir: string, role: 'archiver' | 'logical replication launcher'): Promise<boolean> {
  const roles = (await childrenOf(dir)).map((child) => child.role);
  return roles.includes('walwriter') && !roles.includes(role);
}

/** Whether the archiver's title says that its last attempt failed. False unless that can be seen from here. */
export async function archiverHasFailed(dir: string): Promise<boolean> {
  return (await childrenOf(dir)).some(({ role, title }) => role === 'archiver' && / failed on \S+\s*$/.test(title));
}

async function childrenOf(dir: string): Promise<{ role: string; title: string }[]> {
  const postmaster = await findPostmaster(dir);
  if (!postmaster) return [];
  const children = [...readProcesses(allPids()).values()].filter(({ parent }) => parent === postmaster.pid);
  const titles = children.map(({ pid }) => titleOf(pid));
  const prefix = prefixOf(titles);
  return titles.flatMap((title) => {
    const parsed = parseTitle(title, prefix);
    return parsed.kind === 'server' ? { role: parsed.role, title } : [];
  });
}
