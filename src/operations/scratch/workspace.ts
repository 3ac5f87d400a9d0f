import { randomBytes } from 'node:crypto';
import { chmod, chown, lstat, mkdir, readdir, rm } from 'node:fs/promises';
import { uptime } from 'node:os';
import { join, resolve } from 'node:path';
import { type BackupError, fileError, messageOf } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import { isProcessGone, ownProcessMark } from '../../linux/process-mark.js';
import { takesSocket } from '../../server/isolation.js';
import type { Account } from '../../server/programs.js';
import { hasLeft, showPresence } from './presence.js';

const SHORT_PARENT = '/tmp';
const NAME = /^direct-backup-(?:drill|extract)-[0-9a-f]{8}-(.+)$/;
const REMOVAL = { recursive: true, force: true, maxRetries: 5 } as const;

export const LARGER_DISK_HINT = 'choose a larger disk with --scratch';

/** The command that a cluster is restored for and then thrown away. */
export interface Purpose {
  readonly command: 'drill' | 'extract';
  /** Its error for a host that lacks something. */
  unavailable(why: string, hint: string): BackupError;
}

/** The directories of such a cluster. They are named after this process, so that a later one can tell if they are abandoned. */
export class Workspace {
  readonly purpose: Purpose;
  readonly root: string;
  readonly dataDir: string;
  readonly socketDir: string;
  /** Who runs the server; null for this user. */
  owner: Account | null = null;
  readonly #job: Job;
  readonly #socketRoot: string;

  /** Removes what killed jobs have left. Makes nothing yet. */
  static async open(job: Job, purpose: Purpose, scratch = process.env.TMPDIR || '/var/tmp'): Promise<Workspace> {
    const parent = resolve(scratch);
    await sweep(job, parent).catch((error: unknown) => {
      throw purpose.unavailable(fileError(error, `use ${parent}`).message, 'name a directory with --scratch');
    });
    await sweep(job, SHORT_PARENT).catch(() => {}); // Few jobs need it, and those fail later.
    return new Workspace(job, purpose, parent);
  }

  private constructor(job: Job, purpose: Purpose, parent: string) {
    const name = `direct-backup-${purpose.command}-${randomBytes(4).toString('hex')}-${ownProcessMark() ?? 'unknown'}`;
    this.#job = job;
    this.purpose = purpose;
    this.root = join(parent, name);
    this.dataDir = join(this.root, 'data');
    this.#socketRoot = takesSocket(join(this.root, 's')) ? this.root : join(SHORT_PARENT, name);
    this.socketDir = join(this.#socketRoot, 's');
  }

  /** Makes the directories, with `others` inside the root, until the job ends. */
  async create(owner: Account | null, others: readonly string[]): Promise<void> {
    this.owner = owner;
    for (const root of new Set([this.root, this.#socketRoot])) {
      await mkdir(root, { mode: 0o700 }).catch((error: unknown) => {
        throw this.purpose.unavailable(fileError(error, `make ${root}`).message, 'choose another place with --scratch');
      });
      this.#job.defer(() => rm(root, REMOVAL));
      const presence = await showPresence(root);
      this.#job.defer(() => presence.close());
      if (owner) await chmod(root, 0o711);
    }
    for (const dir of [this.dataDir, this.socketDir, ...others]) {
      await mkdir(dir, { mode: 0o700 });
      if (owner) await chown(dir, owner.uid, owner.gid);
    }
  }
}

async function sweep(job: Job, parent: string): Promise<void> {
  for (const name of await readdir(parent)) {
    const mark = NAME.exec(name)?.[1];
    if (mark === undefined) continue;
    const path = join(parent, name);
    const stats = await lstat(path).catch(() => null);
    if (!stats?.isDirectory() || stats.uid !== process.geteuid?.()) continue;
    if (!isProcessGone(mark) && !(await hasLeft(path))) {
      // A mark says nothing of an earlier boot, and the directory may be another host's.
      if (stats.mtimeMs < Date.now() - uptime() * 1000)
        job.warn(`${path} is from a job that began before this host started; unless another host runs it, remove it`);
      continue;
    }
    await rm(path, REMOVAL).catch((error: unknown) =>
      job.warn(`could not remove ${path}, which an earlier job left: ${messageOf(error)}`),
    );
  }
}
