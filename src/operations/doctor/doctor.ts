import { hostname } from 'node:os';
import type { JobOptions } from '../../common/progress.js';
import { type Restraint, runJob } from '../../job/job.js';
import { identifySource } from '../../repository/format/source-identity.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import { type Tuning, tuningWith } from '../../workers/memory-plan.js';
import { checkPushOptions } from '../push/options.js';
import { checkDevice, checkDirectIo } from './device.js';
import { attempt, type Finding, ok } from './finding.js';
import { checkLimits } from './limits.js';
import { checkRepositories } from './repositories.js';
import { checkCluster } from './server.js';
import { inspectSubject, type Subject } from './subject.js';

/** The directory and the repositories that `doctor` examines. */
export interface DoctorOptions extends JobOptions, KeyOptions, Tuning, Pick<Restraint, 'timeout'> {
  /** A cluster's data directory, or any other directory. */
  readonly dir: string;
  /** As for `push`. Without any, the default repository. */
  readonly repos?: readonly RepositoryInput[] | undefined;
  /** The name that `push` and `wal-push` are given for this source, if any. */
  readonly source?: string | undefined;
  /** A connection string or URL. Without it the server is found from the data directory. */
  readonly dbname?: string | undefined;
}

/** What `doctor` found. A problem does not reject the call, so look at `ok`. */
export interface DoctorResult {
  /** No finding is a problem. */
  readonly ok: boolean;
  readonly dir: string;
  readonly findings: readonly Finding[];
  readonly seconds: number;
  readonly warnings: readonly string[];
}

export function doctor(options: DoctorOptions): Promise<DoctorResult> {
  return runJob(options, async (job) => {
    checkPushOptions(options);
    const { signal } = job;
    const inputs = options.repos?.length ? options.repos : [undefined];
    let subject: Subject | undefined;
    const findings = await attempt('directory', signal, async () => {
      subject = await inspectSubject(options.dir, options.io);
      const { dir, cluster } = subject;
      return ok('directory', `${dir} is ${cluster ? `a PostgreSQL ${cluster.version} cluster` : 'a plain directory'}`);
    });
    for (const place of subject?.places ?? []) {
      findings.push(
        ...(await attempt('device', signal, () => checkDevice(place, tuningWith(options, inputs), inputs.length))),
        ...(await attempt('direct-io', signal, () => checkDirectIo(place.path, options.io, signal))),
      );
    }
    if (subject) findings.push(...(await checkLimits(subject, signal)));

    const dir = subject?.dir ?? options.dir;
    const systemId = subject?.cluster?.control.systemId ?? null;
    const source = identifySource({ systemId, dir }, hostname(), options.source).id;
    const { usable, findings: ofRepositories } = await checkRepositories(job, inputs, { ...options, source, subject });
    findings.push(...ofRepositories);
    if (subject?.cluster) {
      const { cluster, postmaster } = subject;
      findings.push(...(await checkCluster(job, { cluster, postmaster, dbname: options.dbname, source, usable })));
    }
    const isWell = findings.every(({ status }) => status !== 'problem');
    return { ok: isWell, dir, findings, seconds: job.seconds, warnings: job.warnings };
  });
}
