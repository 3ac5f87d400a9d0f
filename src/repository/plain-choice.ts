// A repository without a key is plain. Where there are signs that a key was meant, that has to be said with `none`.
import { usageError } from '../common/errors.js';
import { defaultRepositoryPath } from './host-state.js';
import { type KeyOptions, NO_KEY, type RepositoryInput, resolveRepository } from './input.js';

/** The variables with which WAL-G encrypts on the host. */
const WAL_G_KEYS = [
  'WALG_LIBSODIUM_KEY',
  'WALG_LIBSODIUM_KEY_PATH',
  'WALG_PGP_KEY',
  'WALG_PGP_KEY_PATH',
  'WALG_ENVELOPE_PGP_KEY',
  'WALG_ENVELOPE_PGP_KEY_PATH',
  'WALG_GPG_KEY_ID',
  'WALE_GPG_KEY_ID',
  'WALG_CSE_KMS_ID',
  'YC_CSE_KMS_KEY_ID',
];

/** For the repositories that a call writes data to; none stands for the default one. It sends nothing. */
export function refusePlainByMistake(
  inputs: readonly RepositoryInput[],
  shared: KeyOptions,
  { env = process.env, flag = '--key-file' }: { readonly env?: NodeJS.ProcessEnv; readonly flag?: string } = {},
): void {
  const all = (inputs.length > 0 ? inputs : [defaultRepositoryPath()]).map((input) => resolveRepository(input, shared));
  const [keyless, encrypted] = [all.find(({ isKeyStated }) => !isKeyStated), all.find(({ secret }) => secret)];
  if (!keyless) return;
  const nameOf = ({ place }: typeof keyless): string =>
    typeof place === 'string' ? place.replace(/\?.*/s, '') : place.url;
  if (encrypted) {
    throw usageError(
      `${nameOf(encrypted)} has a key, but ${nameOf(keyless)} has none`,
      `give that one a key too; if it is to be plain, add --key-file ${NO_KEY}, or key-file = "${NO_KEY}" in its [repo.NAME] section`,
    );
  }
  const variable = WAL_G_KEYS.find((name) => env[name]);
  if (!variable) return;
  throw usageError(
    `${variable} is WAL-G's key, which direct-backup does not use, so ${nameOf(keyless)} would not be encrypted`,
    `give it a key with ${flag} PATH, or ask for a plain repository with ${flag} ${NO_KEY}`,
  );
}
