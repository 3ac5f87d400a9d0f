import { constants } from 'node:fs';
import { open } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { exists } from '../../../common/optional-file.js';
import { settingsOnDisk } from '../../../postgres/config/discovery.js';
import { adoptCommandFor } from '../../../postgres/config/seal.js';
import { formatSetting, isOff } from '../../../postgres/config/syntax.js';
import { archiveCommandOf, effectiveSettings, readConfigTree } from '../../../postgres/config/tree.js';
import { DOES_NOTHING } from '../../status/check-archiving.js';
import { environmentFileOf } from '../files/environment.js';
import { INCLUDED_NAME } from '../files/server-settings.js';
import { checkLink, fileStep, together } from './host-files.js';
import { type Installation, refusal, type Step } from './installation.js';

/** The values with which another place would keep the server from archiving to us. */
const DEFEATS: Readonly<Record<string, (value: string) => boolean>> = {
  archive_mode: isOff,
  archive_command: (command) => !command.includes('wal-push'),
  archive_library: (library) => library !== '',
  wal_level: (level) => level.toLowerCase() === 'minimal',
};

/** Our file beside postgresql.conf, and the line that includes it. */
export async function planSettings(installation: Installation, path: string): Promise<Step[]> {
  const { cluster, server, settings } = installation;
  await checkLink(cluster.configFile);
  const main = await readConfigTree(cluster.configFile, 'settings', {
    locate: async (at) => at,
    onUnreadable: () => {},
  });
  if (!main) {
    throw refusal(`found no postgresql.conf for ${cluster.dir}`, 'start the server once, so that it can be found');
  }
  const includedAt = main.lines.findLastIndex(({ includes }) =>
    includes.some(({ target }) => resolve(dirname(main.path), target) === path),
  );
  const isIncluded = includedAt >= 0;
  const later = effectiveSettings([{ ...main, lines: isIncluded ? main.lines.slice(includedAt + 1) : [] }]);
  const isCommandOverridden = await checkOverrides(installation, later);
  if (!isCommandOverridden && !(isIncluded && (await exists(path)))) checkOtherTool(installation);

  const file = await fileStep(installation, { path, content: server.content }, { mode: 0o644, owner: cluster.owner });
  const details = settings.map(({ name, value }) => formatSetting(name, value).trimEnd());
  const line = `include '${INCLUDED_NAME}'`;
  const include = {
    text: `${cluster.configFile}, at its end`,
    details: [line],
    run: () => append(cluster.configFile, line),
  };
  return together("Write the server's settings", [file && { details, ...file }, isIncluded ? null : include]);
}

/** Only Patroni's own configuration can set its server, so the file waits beside the secrets to be merged. */
export async function planPatroniFile(installation: Installation): Promise<{ steps: Step[]; pending: string[] }> {
  const { cluster, server, settings } = installation;
  const path = `${dirname(environmentFileOf(cluster))}/${server.name}`;
  const file = await fileStep(installation, { path, content: server.content });
  const command = archiveCommandOf(cluster.settings);
  // It may have been joined with another command, unless it is new to this host.
  const isMerged = settings.some(({ value }) => value === command) || (file === null && command.includes('wal-push'));
  const merge = `Merge ${path} into Patroni's configuration file on every node, and restart each. UNTIL THEN ITS SETTINGS ARCHIVE NO WAL. Then repeat this command.`;
  return {
    steps: together("Write the settings for Patroni's configuration", [file]),
    pending: isMerged ? [] : [merge],
  };
}

/** True if someone's own command around wal-push has the last word. No value is shown, since it may hold a secret. */
async function checkOverrides({ cluster, settings, warn }: Installation, later: Map<string, string>): Promise<boolean> {
  if (cluster.isSealed) {
    throw refusal(
      `${cluster.dir} is a sealed copy, which archives nothing`,
      `if it replaces the original, run ${adoptCommandFor(cluster.dir)} first`,
    );
  }
  const started = [...((await settingsOnDisk(cluster.dir)) ?? [])].filter(
    ([name, value]) => cluster.settings.get(name) !== value,
  );
  const places = [
    {
      where: "the server's command line",
      values: new Map(started),
      fix: () => 'remove it there, and restart the server',
    },
    {
      where: 'postgresql.auto.conf',
      values: cluster.alteredSettings,
      fix: (name: string) => `run \`ALTER SYSTEM RESET ${name}\``,
    },
    {
      where: `a line after the include in ${cluster.configFile}`,
      values: later,
      fix: () => 'remove it, or move the include to the end',
    },
  ];
  for (const [name, defeats] of Object.entries(DEFEATS)) {
    const place = places.find(({ values }) => values.has(name));
    const value = place?.values.get(name);
    if (!place || value === undefined) continue;
    if (defeats(value)) {
      throw refusal(`${place.where} sets ${name}, and would override the setting that archives WAL`, place.fix(name));
    }
    const isOther = name === 'archive_command' && !settings.some((ours) => ours.value === value);
    if (isOther && place.values !== cluster.alteredSettings)
      warn(`${place.where} sets archive_command, which stays in force`);
  }
  return places.some(({ values }) => values.has('archive_command'));
}

function checkOtherTool({ cluster, settings, options }: Installation): void {
  const command = archiveCommandOf(cluster.settings);
  // A restored cluster has the command of its old host, where the programs may have been elsewhere.
  const argumentsOf = (text: string): string => text.replace(/^[^;&|]*? wal-push /, '');
  const isOurs = settings.some(
    ({ name, value }) => name === 'archive_command' && argumentsOf(value) === argumentsOf(command),
  );
  if (options.force || isOurs || DOES_NOTHING.test(command)) return;
  throw refusal(
    `the server has an ${cluster.settings.get('archive_library') ? 'archive_library' : 'archive_command'} already, whose archive would get no more WAL`,
    'add --force to replace it; to feed both, join it and the command that plain `setup` prints with &&, in ALTER SYSTEM SET archive_command',
  );
}

// In place, so that the file keeps its owner, mode, ACL and label.
async function append(path: string, line: string): Promise<void> {
  await checkLink(path);
  const file = await open(path, constants.O_WRONLY | constants.O_APPEND);
  try {
    await file.write(`\n${line}\n`);
    await file.sync();
  } finally {
    await file.close();
  }
}
