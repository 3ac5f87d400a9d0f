import { randomBytes } from 'node:crypto';
import { readdir, readlink, rm } from 'node:fs/promises';
import { join, relative, resolve } from 'node:path';
import { decodePath, encodePath, isWithin } from '../io/path-bytes.js';
import type { Job } from '../pipeline/job.js';
import { AUTO_FILE } from '../postgres/seal.js';
import type { Isolation } from '../server/isolation.js';
import { SupervisedServer } from '../server/supervised-server.js';
import type { Stage } from './stage.js';

/** The recovered cluster of a drill, running on a private socket. */
export interface DrillServer {
  readonly stage: Stage;
  /** A superuser of the drill's own, since the cluster's may have any name, or no right to log in. */
  readonly role: string;
}

/** It runs until the job ends. */
export async function openForChecks(job: Job, stage: Stage, isolation: Isolation): Promise<DrillServer> {
  const { programs, workspace, tablespaceMap } = stage;
  const { dataDir, root, socketDir, owner } = workspace;
  await rm(join(dataDir, AUTO_FILE), { force: true });
  for (const dir of [dataDir, ...Object.values(tablespaceMap)]) await cutLinks(job, dir, root);
  const server = new SupervisedServer(
    job,
    { programs, dataDir, workDir: root, owner, socketDir, admits: true },
    isolation,
  );
  // A cluster that needed no recovery has yet to show which of its libraries this host can load.
  await server.start('the recovered cluster does not start');
  await server.stop();
  const role = `direct_backup_drill_${randomBytes(4).toString('hex')}`;
  const sql = `CREATE ROLE ${role} SUPERUSER LOGIN\nALTER DATABASE template1 ALLOW_CONNECTIONS true\n`;
  await server.runAlone('the recovered cluster cannot be opened', sql);
  await server.start('the recovered cluster does not start');
  return { stage, role };
}

/** Removes the symbolic links through which the server could write outside `root`. */
async function cutLinks(job: Job, dir: string, root: string): Promise<void> {
  job.signal.throwIfAborted();
  for (const entry of await readdir(encodePath(dir), { withFileTypes: true, encoding: 'latin1' })) {
    const path = join(dir, decodePath(Buffer.from(entry.name, 'latin1')));
    if (entry.isDirectory()) await cutLinks(job, path, root);
    if (!entry.isSymbolicLink()) continue;
    const target = resolve(dir, decodePath(await readlink(encodePath(path), 'buffer')));
    if (isWithin(target, root)) continue;
    await rm(encodePath(path));
    job.warn(`the drill does without ${relative(root, path)}, a link to ${target}`);
  }
}
