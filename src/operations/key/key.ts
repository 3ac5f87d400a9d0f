import type { MasterKey } from '../../codec/cipher.js';
import { BackupError, usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import { type Job, runJob } from '../../job/job.js';
import { DamageError, onlyDamage } from '../../repository/format/damage.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import { type FoundSlot, KEYS_MAX, KeyRing, type Unlocked } from '../../repository/keys/key-ring.js';
import { type AboutKey, describeSlot } from '../../repository/keys/key-slot.js';
import { loadSecret, type Secret } from '../../repository/keys/secret.js';
import { withConfirmations } from '../../repository/keys/spare-copies.js';
import { openRepository } from '../../repository/open.js';
import type { Repository } from '../../repository/repository.js';

const LABEL_LENGTH_MAX = 200;

/** The encrypted repository whose keys are meant. */
export interface KeyListOptions extends JobOptions, KeyOptions {
  readonly repo?: RepositoryInput | undefined;
}

/** The key that `keyAdd` adds, beside one that opens the repository already. */
export interface KeyAddOptions extends KeyListOptions {
  /** The key to add. It beats `newPassphrase`. */
  readonly newKeyFile?: string | undefined;
  readonly newPassphrase?: string | undefined;
  readonly label?: string | undefined;
}

/** The key that `keyRemove` removes. */
export interface KeyRemoveOptions extends KeyListOptions {
  /** An id, or a unique start of one. */
  readonly id: string;
}

/** One key of a repository, without its secret. */
export interface KeyInfo {
  readonly id: string;
  readonly label: string | null;
  /** Null when its slot is damaged. */
  readonly createdAt: string | null;
  /** Whether it goes through scrypt, as a passphrase or a short key file does. */
  readonly stretched: boolean;
  /** Whether it is the one that was given. */
  readonly current: boolean;
  /** `removing` when a removal has begun and not ended. */
  readonly state: 'ok' | 'removing' | 'damaged';
}

/** The keys that open a repository. */
export interface KeyListResult {
  readonly url: string;
  /** Oldest first. */
  readonly keys: readonly KeyInfo[];
  readonly warnings: readonly string[];
}

/** The repository and the id of the key that was added. */
export interface KeyAddResult {
  readonly url: string;
  readonly id: string;
  readonly warnings: readonly string[];
}

/** The repository and the id of the key that was removed. */
export type KeyRemoveResult = KeyAddResult;

export function keyList(options: KeyListOptions): Promise<KeyListResult> {
  return runJob(options, async (job) => {
    const { url, ring, unlocked } = await openKeys(job, options);
    const keys = (await ring.read()).map((found): KeyInfo => {
      const { id, slot, removals } = found;
      const about = examine(found, unlocked.key);
      const facts = { id, stretched: 'scrypt' in slot && slot.scrypt !== null, current: id === unlocked.slotId };
      if (!(about instanceof DamageError)) return { ...facts, ...about, state: removals[0] ? 'removing' : 'ok' };
      job.warn(about.message);
      return { ...facts, label: null, createdAt: null, state: 'damaged' };
    });
    keys.sort((a, b) => (a.createdAt ?? '').localeCompare(b.createdAt ?? ''));
    return { url, keys, warnings: job.warnings };
  });
}

export function keyAdd(options: KeyAddOptions): Promise<KeyAddResult> {
  return runJob(options, async (job) => {
    const { label = null } = options;
    if (label !== null && (typeof label !== 'string' || label.length > LABEL_LENGTH_MAX)) {
      throw usageError(`a label is text of at most ${LABEL_LENGTH_MAX} characters`, 'shorten it');
    }
    const secret = await loadSecret(newSecretOf(options), job.warn);
    const { url, ring, unlocked } = await openKeys(job, options);
    const found = await ring.read();
    // In two slots, it would still work after `key remove`.
    const twin = await ring.find(found, secret);
    if (twin && !twin.removals[0] && !(examine(twin, unlocked.key) instanceof DamageError)) {
      job.warn(`${secret.origin} opens the repository already, so nothing was added`);
      return { url, id: twin.id, warnings: job.warnings };
    }
    if (found.length >= KEYS_MAX) {
      throw new BackupError('LIMIT_EXCEEDED', `${url} has ${KEYS_MAX} keys, which is the most it may have`, {
        hint: 'remove one with `direct-backup key remove ID`',
      });
    }
    return { url, id: await ring.add(unlocked.key, secret, label), warnings: job.warnings };
  });
}

export function keyRemove(options: KeyRemoveOptions): Promise<KeyRemoveResult> {
  return runJob(options, async (job) => {
    const { url, ring, unlocked, repository } = await openKeys(job, options);
    const { storage, signal } = repository;
    const before = await ring.read();
    const { id, removals } = choose(url, before, options.id);
    const isLastOf = (found: readonly FoundSlot[]): boolean =>
      !found.some((one) => one.id !== id && !one.removals[0] && !(examine(one, unlocked.key) instanceof DamageError));
    const refusal = new BackupError('KEY_LAST', `cannot remove the key ${id}: no other is sure to open ${url}`, {
      hint: 'add one first with `direct-backup key add`; `key list` shows any that is damaged or being removed',
    });
    if (isLastOf(before)) throw refusal;

    // Each removal announces itself and then looks, so of two that overlap at least one sees the other.
    const notice = await ring.announceRemoval(id);
    const after = await ring.read();
    if (isLastOf(after)) {
      await storage.delete([notice], { signal });
      throw refusal;
    }
    await ring.clearCopiesOf(id);
    const spares = withConfirmations(after.find((one) => one.id === id)?.spares ?? []);
    if (spares.length > 0) await storage.delete(spares, { signal });
    // If this fails it may still take effect, so the notice stays.
    await storage.delete([ring.nameOf(id)], { signal });
    await storage.delete([notice, ...removals], { signal }).catch(() => {});
    if (id === unlocked.slotId) job.warn('that is the key that was given, so from now on use one of the others');
    return { url, id, warnings: job.warnings };
  });
}

/** What is wrong with the slots of a repository that has been opened. */
export async function damagedSlots({ unlocker: { unlocked }, storage, signal }: Repository): Promise<DamageError[]> {
  if (!unlocked) return [];
  const found = await new KeyRing(storage, signal, unlocked.repositoryId).read();
  return found.map((one) => examine(one, unlocked.key)).filter((about) => about instanceof DamageError);
}

async function openKeys(
  job: Job,
  options: KeyListOptions,
): Promise<{ url: string; ring: KeyRing; unlocked: Unlocked; repository: Repository }> {
  const { repository } = await openRepository(job, options.repo, options);
  await repository.mustExist();
  const { storage, signal, unlocker } = repository;
  const { unlocked } = unlocker;
  if (unlocked)
    return { url: storage.url, ring: new KeyRing(storage, signal, unlocked.repositoryId), unlocked, repository };
  throw new BackupError('KEY_UNEXPECTED', `the repository ${storage.url} is not encrypted, so it has no keys`, {
    hint: 'to encrypt its backups, run `direct-backup copy` with --to-key-file',
  });
}

function examine({ slot }: FoundSlot, key: MasterKey): AboutKey | DamageError {
  try {
    return slot instanceof DamageError ? slot : describeSlot(slot, key);
  } catch (error) {
    return onlyDamage(error);
  }
}

function choose(url: string, found: readonly FoundSlot[], start: string): FoundSlot {
  const [match, other] = found.filter(({ id }) => start && id.startsWith(start));
  if (match && !other) return match;
  // What was typed is not shown: it may be the secret itself.
  throw new BackupError('KEY_NOT_FOUND', `${match ? 'more than one' : 'no'} key of ${url} has such an id`, {
    hint: `choose one of ${found.map(({ id }) => id).join(', ')}`,
  });
}

function newSecretOf({ newKeyFile, newPassphrase }: KeyAddOptions): Secret {
  if (newKeyFile !== undefined) return { keyFile: newKeyFile };
  if (newPassphrase !== undefined) return { passphrase: newPassphrase };
  throw usageError('no key to add was given', 'pass --new-key-file, or set DIRECT_BACKUP_NEW_PASSPHRASE');
}
