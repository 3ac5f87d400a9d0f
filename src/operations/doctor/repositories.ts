import { randomBytes } from 'node:crypto';
import { access, constants } from 'node:fs/promises';
import { dirname } from 'node:path';
import { fileError, hasCode, toBackupError } from '../../common/errors.js';
import { resolveExisting } from '../../common/paths.js';
import { shellWord } from '../../common/text.js';
import type { Job } from '../../job/job.js';
import { refuseIfUsedBefore } from '../../repository/host-state.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import { encodeRecord, newJobId, recordName } from '../../repository/leases/records.js';
import { directoryOf, type OpenedRepository, openRepository } from '../../repository/open.js';
import type { Repository } from '../../repository/repository.js';
import { RETRY_POLICIES } from '../../storage/retry.js';
import { refuseWalGPrefix } from '../../storage/wal-g.js';
import { refuseInsideSource } from '../push/check-destination.js';
import { checkAccess } from './access.js';
import { attempt, type Finding, ok, problem, warning } from './finding.js';
import type { Subject } from './subject.js';

const PROBE_BYTES = 1024;

interface Context extends KeyOptions {
  readonly source: string;
  readonly subject: Subject | undefined;
}

/** `usable` are those that exist and that the key opens. */
export async function checkRepositories(
  job: Job,
  inputs: readonly (RepositoryInput | undefined)[],
  { keyFile, passphrase, source, subject }: Context,
): Promise<{ findings: Finding[]; usable: OpenedRepository[] }> {
  const findings: Finding[] = [];
  const usable: OpenedRepository[] = [];
  for (const input of inputs) {
    const check = async (): Promise<Finding> => {
      const opened = await openRepository(job, input, { keyFile, passphrase }, RETRY_POLICIES.brief);
      const { repository } = opened;
      try {
        for (const path of directoryOf(opened)) {
          refuseInsideSource((await resolveExisting(path)).real, subject?.roots ?? []);
        }
        if (!(await repository.exists())) return await checkAbsent(opened, input === undefined);
        usable.push(opened);
        return await tryObject(repository, source);
      } catch (error) {
        const { message, hint } = toBackupError(error);
        const { url } = repository.storage;
        return problem('repository', message.includes(url) ? message : `${url}: ${message}`, hint);
      }
    };
    findings.push(...(await checkAccess(input)), ...(await attempt('repository', job.signal, check)));
  }
  job.signal.throwIfAborted();
  return { findings, usable };
}

/** Whether the first push could create it, as far as that shows without writing. */
async function checkAbsent(opened: OpenedRepository, isDefault: boolean): Promise<Finding> {
  const { url } = opened.repository.storage;
  if (opened.description) refuseIfUsedBefore(url);
  refuseWalGPrefix(url);
  const [directory] = directoryOf(opened);
  if (directory === undefined) await opened.repository.listBackups();
  else {
    const { existing, real } = await resolveExisting(directory);
    if (!isDefault && existing !== real && existing !== dirname(real)) {
      const fix = `mount its volume, or run: mkdir -p ${shellWord(dirname(directory))}`;
      return problem('repository', `there is no repository at ${url}, and no parent directory to create it in`, fix);
    }
    await access(existing, constants.W_OK | constants.X_OK).catch((error: unknown) => {
      throw fileError(error, `create the repository ${url}`);
    });
  }
  return warning(
    'repository',
    `there is no repository at ${url} yet, so no write was tried; the first push will create it`,
    isDefault
      ? 'name a place on another host or disk with --repo'
      : `check the spelling, then push, or run with the same key: direct-backup init --repo ${shellWord(url)}`,
  );
}

/** The object is the last record of a job that is over: nothing waits for it, and if it has to stay, prune deletes it. */
async function tryObject({ storage, signal, key }: Repository, source: string): Promise<Finding> {
  const name = recordName(source, newJobId('verify'), 'done');
  const written = encodeRecord(name, key, randomBytes(PROBE_BYTES));
  const faulty = (what: string): Finding =>
    problem('repository', `${storage.url} ${what}`, 'use a store that is consistent, with no cache in front of it');
  await storage.put(name, written, { signal, isShortLived: true });
  const read = await storage.get(name, { signal, maxBytes: written.length });
  let isListed = false;
  for await (const object of storage.list(`${dirname(name)}/`, { signal })) isListed ||= object.name === name;
  let deletion = 'and deleted it';
  try {
    await storage.delete([name], { signal, removesFolders: true });
  } catch (error) {
    if (!hasCode(error, 'STORAGE_DENIED', 'PERMISSION_DENIED')) throw error;
    deletion = 'but may not delete it, which only prune needs to; the next prune removes it';
  }
  if (!read.equals(written)) return faulty('gave back other bytes than were written');
  if (!isListed) return faulty('does not list an object that was just written');
  return ok('repository', `${storage.url}: wrote, read and listed an object, ${deletion}`);
}
