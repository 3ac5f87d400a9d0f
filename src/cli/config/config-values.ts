import { type BackupError, usageError } from '../../common/errors.js';
import { NO_KEY } from '../../repository/input.js';
import { flagName, type OptionName, specOf } from '../options/options.js';
import { nearest } from '../options/values.js';
import { type TomlDocument, textOf } from './toml-document.js';

/** An option's key in the file. */
export function keyOf(name: OptionName): string {
  return flagName(name).slice('--'.length);
}

/** Parses the value at `keys` as the option's flag would be. */
export function readOption(document: TomlDocument, keys: readonly string[], name: OptionName, value: unknown): unknown {
  const spec = specOf(name);
  const one = (item: unknown): unknown => spec.parse(spec.value === 'PATH' ? pathOf(document, item) : textOf(item));
  return document.checking(keys, () => {
    if (spec.value === 'LIST' && Array.isArray(value)) return one(value.map(textOf).join(','));
    if (!spec.repeats) return one(value);
    // As one name it would match nobody, and nothing would say so.
    if (spec.value === 'NAME' && typeof value === 'string' && value.includes(','))
      throw usageError('a comma can part names or belong to one', 'write a list, as in ["alice", "bob"]');
    const items: unknown[] = Array.isArray(value) ? value : [value];
    if (items.length === 0) throw usageError('it is an empty list', 'give it a value, or leave the line out');
    return items.map(one);
  });
}

export function pathOf(document: TomlDocument, value: unknown): string {
  const text = textOf(value);
  return text === NO_KEY ? text : document.resolvePath(text);
}

export function refuseSecret(document: TomlDocument, keys: readonly string[]): void {
  if (/proxy/i.test(keys.at(-1) ?? ''))
    throw document.refusal(keys, 'a proxy is not taken from a configuration file', 'set the variable HTTPS_PROXY');
  if (
    !/passphrase|password|secret|(access|account|storage).?key|token|^sas$|connection.?string/i.test(keys.at(-1) ?? '')
  )
    return;
  throw document.refusal(
    keys,
    `${shown(keys.at(-1))} is not taken from a configuration file`,
    'use key-file or DIRECT_BACKUP_PASSPHRASE for encryption, profile for S3, the AZURE_STORAGE_ variables for Azure, and .pgpass for PostgreSQL',
  );
}

export function unknownName(
  document: TomlDocument,
  keys: readonly string[],
  kind: 'key' | 'section',
  known: readonly string[],
): BackupError {
  const name = keys.at(-1) ?? '';
  const where = keys.length > 1 ? ` in [${keys.slice(0, -1).join('.')}]` : '';
  return document.refusal(keys, `unknown ${kind} ${shown(name)}${where}`, `did you mean ${nearest(name, known)}?`);
}

// A pasted key ends in = and so can pass for the name of one.
function shown(name = ''): string {
  return name.length <= 30 ? `"${name}"` : `of ${name.length} characters`;
}
