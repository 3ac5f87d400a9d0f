import { join, resolve } from 'node:path';
import { readIfPresent } from '../common/optional-file.js';
import { readProcFile } from '../linux/kernel-file.js';
import { processExists } from '../linux/process-stat.js';
import { isServerProcess } from './running-servers.js';

/** What a server says about itself in postmaster.pid. It fills the lines in while it starts, so any can be missing. */
export interface Postmaster {
  readonly pid: number | null;
  /** As the server sees it, which differs from our view when it runs in a container. */
  readonly dataDirectory: string | null;
  readonly port: number | null;
  /** Its socket directory, else an address that it listens on. */
  readonly host: string | null;
  /** It accepts connections, and is not in recovery or is a standby. */
  readonly isReady: boolean;
}

const PORT_MAX = 65_535;
const LOOPBACK_FOR_WILDCARD = new Map([
  ['*', 'localhost'],
  ['0.0.0.0', '127.0.0.1'],
  ['::', '::1'],
]);

/** Null when there is no postmaster.pid. */
export async function readPostmaster(dir: string): Promise<Postmaster | null> {
  const text = await readIfPresent(join(dir, 'postmaster.pid'));
  return text === null ? null : parsePostmaster(text, dir);
}

export function parsePostmaster(text: string, dir: string): Postmaster {
  const [pid, dataDirectory, , port, socketDirectory, address = '', , status = ''] = text.split('\n');
  // A leading @ means an abstract socket, which the driver cannot reach.
  const socket = socketDirectory && !socketDirectory.startsWith('@') ? resolve(dir, socketDirectory) : null;
  return {
    // A single-user backend writes its process id negated.
    pid: positiveInteger(pid?.replace(/^-/, '')),
    dataDirectory: dataDirectory || null,
    port: Number(port) <= PORT_MAX ? positiveInteger(port) : null,
    host: socket ?? LOOPBACK_FOR_WILDCARD.get(address) ?? (address || null),
    isReady: status.trim() === 'ready',
  };
}

/** False also for a server in another PID namespace, so it never proves that none is running. */
export function isAlive({ pid }: Postmaster): boolean {
  return pid !== null && processExists(pid);
}

/** Null if the process of that number is gone or another program's, as it is from another PID namespace. */
export function visiblePid(postmaster: Postmaster | null): number | null {
  if (!postmaster?.pid || !isAlive(postmaster)) return null;
  const isHidden = readProcFile(`${postmaster.pid}/comm`) === '';
  return isHidden || isServerProcess(postmaster.pid) ? postmaster.pid : null;
}

function positiveInteger(text = ''): number | null {
  return /^[1-9]\d{0,8}$/.test(text.trim()) ? Number(text) : null;
}
