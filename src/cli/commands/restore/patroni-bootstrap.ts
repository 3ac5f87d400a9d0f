import type { Command } from '../../command.js';
import { targetTime } from '../../options/time/parse-time.js';
import { formatTime } from '../../output/format.js';
import { restoreCommand, toTablespaceMap } from './restore.js';

const NOT_FOR_A_NEW_LEADER = ['standby', 'noRecover', 'delta', 'discardWal', 'keepArchiving'];

export const patroniBootstrapCommand: Command = {
  name: 'patroni-bootstrap',
  summary: 'restore a clone, as the bootstrap method of a new Patroni cluster',
  description:
    'Restore the source that --clone-from names, for Patroni to start as a new cluster. `setup --patroni --clone-from` ' +
    'writes the call. It refuses a --source that the repository already holds. The clone archives as Patroni says, ' +
    "but never into the original's source, and runs no subscriptions until `adopt`.",
  arguments: [{ name: 'DIR', help: "the node's data directory, which is empty or missing" }],
  options: ['cloneFrom', ...restoreCommand.options.filter((name) => !NOT_FOR_A_NEW_LEADER.includes(name))],
  examples: [
    "patroni-bootstrap /pg/data --repo s3://backups/main --clone-from main --source staging --to-time '2026-10-18 02:30+00'",
  ],
  async run([dir = ''], { toTime: typedTime, ...settings }, job, note) {
    const tablespaceMap = toTablespaceMap(settings.tablespaceMap);
    const toTime = targetTime(typedTime, note);
    const { cloneForPatroni } = await import('../../../operations/patroni-bootstrap/patroni-bootstrap.js');
    const result = await cloneForPatroni({ ...settings, ...job, dir, tablespaceMap, toTime });
    const { dryRun, source, id, recovery, warnings } = result;
    const asOf = recovery ? ` as of ${formatTime(recovery.reachesTime)}` : '';
    const line = `${dryRun ? 'Would clone' : 'Cloned'} ${source}${asOf} into ${result.dir}, from backup ${id}`;
    return { result, lines: [line], warnings, isSummary: !dryRun };
  },
};
