import { chown, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { encodePath } from '../common/paths.js';
import type { Job } from '../job/job.js';
import { formatSetting } from '../postgres/config/syntax.js';
import { readControlFile } from '../postgres/control-file.js';
import { ServerFailure } from './failure.js';
import { type Isolation, PREPARED_LIMIT } from './isolation.js';
import { PostmasterProcess } from './postmaster.js';
import { type Account, type Programs, runProgram } from './programs.js';

/** Where, and as whom, a supervised server runs. */
export interface ServerContext {
  readonly programs: Programs;
  readonly dataDir: string;
  /** For its configuration. It exists, and `owner` can read it. */
  readonly workDir: string;
  /** Null for this user. */
  readonly owner: Account | null;
  /** Only `owner` can enter it. A relative path starts at `dataDir`. */
  readonly socketDir: string;
  /** Whether the socket lets in whoever can reach it, or nobody. */
  readonly admits: boolean;
  /** Hears each line of its log. */
  readonly onLog?: ((line: string) => void) | undefined;
}

/** PostgreSQL on a restored cluster, cut off from all that the original was tied to. It ends with the job. */
export class SupervisedServer {
  readonly context: ServerContext;
  readonly isolation: Isolation;
  readonly #job: Job;
  #postmaster: PostmasterProcess | null = null;

  constructor(job: Job, context: ServerContext, isolation: Isolation) {
    this.context = context;
    this.isolation = isolation;
    this.#job = job;
    job.signal.addEventListener('abort', () => this.#postmaster?.stop('SIGQUIT'), { once: true });
    job.defer(() => this.#postmaster?.stop('SIGQUIT'));
  }

  /** The last run of it. */
  get postmaster(): PostmasterProcess | null {
    return this.#postmaster;
  }

  /** Resolves when it would take writes. `failure` says what it means if it ends first. */
  async start(
    failure: string,
    more: Readonly<Record<string, string>> = {},
    answer: (request: string) => Promise<string> = async () => '',
  ): Promise<void> {
    const { programs, owner, onLog } = this.context;
    for (;;) {
      const args = await this.#configure(more);
      this.#job.signal.throwIfAborted();
      const postmaster = new PostmasterProcess(join(programs.dir, 'postgres'), args, owner, { answer, onLog });
      this.#postmaster = postmaster;
      if (await postmaster.ready) return;
      this.#job.signal.throwIfAborted();
      const said = postmaster.complaints.join('\n');
      if (!(await this.#mend(said, postmaster.hasStarted))) throw new ServerFailure(failure, said);
    }
  }

  /** Shuts it down cleanly. */
  async stop(): Promise<void> {
    const postmaster = this.#postmaster;
    const isClean = !postmaster || (await postmaster.stop('SIGINT'));
    this.#job.signal.throwIfAborted();
    if (!isClean) throw new ServerFailure('the server did not shut down', postmaster.complaints.join('\n'));
    // `pg_ctl restart` would take our options from it.
    await rm(encodePath(join(this.context.dataDir, 'postmaster.opts')), { force: true });
  }

  /** Runs SQL while it is stopped, which takes no role and no right to log in. Each line is a statement. */
  async runAlone(
    failure: string,
    input: string,
    {
      database = 'template1',
      settings = {},
    }: { readonly database?: string; readonly settings?: Readonly<Record<string, string>> } = {},
  ): Promise<void> {
    const { programs, owner } = this.context;
    const args = ['--single', ...(await this.#configure({ ...settings, exit_on_error: 'on' })), '--', database];
    const { signal } = this.#job;
    const { ok, output } = await runProgram(join(programs.dir, 'postgres'), args, { owner, signal, input });
    if (!ok) throw new ServerFailure(failure, output);
  }

  /** Writes its files, and returns its arguments. */
  async #configure(more: Readonly<Record<string, string>>): Promise<string[]> {
    const { dataDir, socketDir, admits } = this.context;
    const settings = {
      ...Object.fromEntries(this.isolation.settings),
      data_directory: dataDir,
      unix_socket_directories: socketDir,
      hba_file: await this.#write('pg_hba.conf', `local all all ${admits ? 'trust' : 'reject'}\n`),
      ident_file: await this.#write('pg_ident.conf', ''),
      ...more,
    };
    const lines = Object.entries(settings).map(([name, value]) => formatSetting(name, value));
    const config = await this.#write('postgresql.conf', lines.join(''));
    // Only an argument wins over the lock in postgresql.auto.conf.
    const libraries = `shared_preload_libraries=${this.isolation.libraries.join(',')}`;
    return ['-D', dataDir, '-c', `config_file=${config}`, '-c', libraries];
  }

  async #write(name: string, text: string): Promise<string> {
    const { workDir, owner } = this.context;
    const path = join(workDir, name);
    await rm(encodePath(path), { force: true });
    await writeFile(encodePath(path), encodePath(text), { mode: 0o600, flag: 'wx' });
    if (owner) await chown(encodePath(path), owner.uid, owner.gid);
    return path;
  }

  /** Changes whatever setting made the server fail. False if none did. Each change can be made only once. */
  async #mend(said: string, hasStarted: boolean): Promise<boolean> {
    const { settings, borrowed, libraries } = this.isolation;
    if (said.includes('maximum number of prepared transactions reached')) {
      const needed = (await readControlFile(this.context.dataDir)).limits[PREPARED_LIMIT] ?? 0;
      return needed > Number(settings.get(PREPARED_LIMIT)) && Boolean(settings.set(PREPARED_LIMIT, String(needed)));
    }
    if (hasStarted) return false;
    const isOutOfMemory = /shared memory/.test(said);
    const refused = [...borrowed].filter(
      (name) => said.includes(`"${name}"`) || (isOutOfMemory && name.endsWith('_buffers')),
    );
    for (const name of refused) {
      borrowed.delete(name);
      settings.delete(name);
    }
    if (refused.length > 0) return true;
    if (isOutOfMemory || libraries.length === 0 || /incompatible with server|Permission denied|lock file/.test(said))
      return false;
    const named = libraries.find((library) => said.includes(`"${library.replaceAll('"', '')}"`));
    this.isolation.libraries = libraries.filter((library) => library !== (named ?? library));
    const { message } = new ServerFailure(
      `recovery does without ${named ?? libraries.join(', ')}, but a server with the original's settings will not start until this host can load that, or shared_preload_libraries leaves it out`,
      said,
    );
    this.#job.warn(message);
    return true;
  }
}
