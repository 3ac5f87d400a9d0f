import { readFileSync, readlinkSync } from 'node:fs';

/** Where procfs and sysfs are. Only tests change them, to show the code a host made of plain files. */
export const kernelRoots = { proc: '/proc', sys: '/sys' };

/** The path of a name in /proc, such as `self/stat`. */
export function procPath(name: string): string {
  return `${kernelRoots.proc}/${name}`;
}

/** The trimmed text of a file in /proc or /sys. Empty when it is missing or hidden, as it often is in a container. */
export function readKernelFile(path: string): string {
  try {
    return readFileSync(path, 'utf8').trim();
  } catch {
    return '';
  }
}

/** The same for a name in /proc. */
export function readProcFile(name: string): string {
  return readKernelFile(procPath(name));
}

/** Where a link in /proc leads. Empty if its process has ended or is another user's. */
export function readProcLink(name: string): string {
  try {
    return readlinkSync(procPath(name));
  } catch {
    return '';
  }
}
