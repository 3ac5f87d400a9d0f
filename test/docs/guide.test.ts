import { appendFile, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { makeOwnedScratch } from '../support/servers/scratch.js';
import { tempDir } from '../support/temp.js';
import { newHost, substitute } from './host.js';
import { commandsOf, readPage } from './markdown.js';

const GUIDE = readPage('docs/guide.md');
const EXAMPLE_TIME = '2026-10-18 02:30:00.123456+00';

// `setup --install` takes systemd, so this follows the guide's way of archiving by hand.
test('the guide takes a first backup, restores it, turns on archiving and gets a dropped table back', async () => {
  const host = await newHost(await makeOwnedScratch('sockets', await tempDir()), 5432);
  const examples: Record<string, string> = {
    '/pg/': `${host.root}/`,
    's3://backups/main': join(host.root, 'backups'),
    '/etc/backup.key': join(host.root, 'backup.key'),
    '/usr/bin/direct-backup': 'direct-backup',
    ' -o postgres': '',
  };
  let exported = ':';
  async function follow(heading: string) {
    const commands = commandsOf(GUIDE).filter(({ section }) => section === heading);
    expect(commands).not.toEqual([]);
    let printed = '';
    for (const { text } of commands) {
      const command = substitute(text, examples);
      if (command.startsWith('export ')) exported = command;
      const run = () => host.shell(`${exported}; ${command}`);
      // As the guide says, a time is refused until the archiver has caught up.
      const output = await (text.includes('--to-time') ? vi.waitFor(run, { timeout: 60_000 }) : run());
      if (text.includes('SELECT now()')) examples[EXAMPLE_TIME] = output.trim();
      printed += output;
    }
    return printed;
  }

  await host.startCluster();
  await follow('Take a first backup');
  expect(await follow('Restore it')).toContain('List of databases');

  await follow('Archive WAL by hand');
  expect(await readdir(join(host.root, 'units'))).toContainEqual(expect.stringMatching(/-push\.timer$/));
  const [, settings] = GUIDE.match(/^```ini\n(.*?)^```$/ms);
  await appendFile(join(host.root, 'data', 'postgresql.conf'), substitute(settings, examples));
  await host.shell('pg_ctl restart -D data -l server.log');
  await follow('Turn on archiving yourself');

  expect(await follow('Recover to a point in time')).toMatch(/answer\s+-+\s+42/);
  await follow('Check the host');
});
