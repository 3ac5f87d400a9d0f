import { usageError } from '../../../common/errors.js';
import type { KeyInfo } from '../../../index.js';
import type { Command } from '../../command.js';
import { KEY_OPTIONS } from '../../options/options.js';
import { onlyRepository } from '../../options/settings.js';
import { formatTable, formatTime } from '../../output/format.js';

const ACTIONS = ['add', 'list', 'remove'];
const USAGE_HINT = 'run `key list`, `key add --new-key-file PATH` or `key remove ID`';

export const keyCommand: Command = {
  name: 'key',
  summary: 'add, list or remove the keys of an encrypted repository',
  description:
    'Manage the key files and passphrases that open an encrypted repository. Each action needs one that opens it ' +
    'now, and none rewrites any data. The last key cannot be removed. Removing a key does not change the master ' +
    'key, so it does not shut out someone who has learnt that; for that, copy to a new repository.',
  arguments: [
    { name: 'ACTION', help: 'add, list or remove', choices: ACTIONS },
    { name: 'ID', optional: true, help: 'the key to remove: an id from the list, or a unique prefix of one' },
  ],
  options: ['repo', ...KEY_OPTIONS, 'newKeyFile', 'newPassphrase', 'label'],
  examples: [
    'key list --repo s3://backups/main --key-file /etc/backup.key',
    'key add --repo s3://backups/main --key-file /etc/backup.key --new-key-file safe.key --label safe',
    'key remove 3f9a01bc --repo s3://backups/main --key-file safe.key',
  ],
  async run([action = '', id], { newKeyFile, newPassphrase, label, ...settings }, { signal, onWarning }) {
    if (!ACTIONS.includes(action)) throw usageError('key has no such action', USAGE_HINT);
    if ((action === 'remove') !== (id !== undefined)) {
      throw usageError(`key ${action} ${id === undefined ? 'needs an' : 'takes no'} ID`, USAGE_HINT);
    }
    if (action !== 'add' && (newKeyFile ?? label) !== undefined) {
      throw usageError('only key add takes --new-key-file and --label', USAGE_HINT);
    }
    const options = { ...settings, repo: onlyRepository(settings.repo), signal, onWarning };
    const { keyAdd, keyList, keyRemove } = await import('../../../index.js');
    if (action === 'list') {
      const result = await keyList(options);
      const lines = formatTable([['ID', 'ADDED', 'KIND', 'STATE', 'LABEL'], ...result.keys.map(describeKey)]);
      return { result, lines, warnings: result.warnings };
    }
    const result = await (id === undefined
      ? keyAdd({ ...options, newKeyFile, newPassphrase, label })
      : keyRemove({ ...options, id }));
    const lines =
      id === undefined
        ? [`The key ${result.id} opens ${result.url}`]
        : [
            `Removed the key ${result.id} from ${result.url}`,
            'The master key has not changed. If that key has leaked, copy the backups to a new repository.',
          ];
    return { result, lines, warnings: result.warnings, isSummary: true };
  },
};

function describeKey({ id, createdAt, stretched, current, state, label }: KeyInfo): string[] {
  if (createdAt === null) return [id, '', '', state, ''];
  const kind = stretched ? 'passphrase' : 'random key';
  return [id, formatTime(createdAt), kind, current ? `${state}, in use` : state, label ?? ''];
}
