import { stringify } from 'smol-toml';
import { messageOf, redactSecrets } from '../../common/errors.js';
import type { Origins } from '../command.js';
import type { TomlFile } from './config-files.js';
import { readConfig } from './read-config.js';
import { isTable, parseDocuments, type Table } from './toml-document.js';

const HEADING = '# From a backup, which keeps no comments, and no setting that holds a password.\n';

/** The files as a backup keeps them. They are written anew from their values, since a comment may hold anything. */
export function savedCopies(
  origins: Origins,
  ofServer: readonly TomlFile[],
  warn: (warning: string) => void,
): { path: string; text: string }[] {
  // Only files that pass the checks are known to have no key in them.
  const files = [...origins.files];
  try {
    readConfig({ ...origins, files: ofServer }, 'wal-push');
    files.push(...ofServer);
  } catch (error) {
    warn(`the configuration that archive_command reads is NOT in the backup: ${messageOf(error)}`);
  }
  return files.map((file) => {
    const [top = '', sections = ''] = parseDocuments(file).map(({ root }) => stringify(withoutSecrets(root)).trim());
    return { path: file.path, text: `${HEADING}${[top, sections].filter(Boolean).join('\n\n')}\n` };
  });
}

function withoutSecrets(table: Table): Table {
  const isSecret = (value: unknown): boolean => typeof value === 'string' && redactSecrets(value) !== value;
  return Object.fromEntries(
    Object.entries(table)
      .filter(([, value]) => ![value].flat().some(isSecret))
      .map(([key, value]) => [key, isTable(value) ? withoutSecrets(value) : value]),
  );
}
