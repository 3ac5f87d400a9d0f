import { expect, test } from 'vitest';
import { wrap } from '../../src/cli/output/wrap.js';
import { makeOwnedScratch } from '../support/servers/scratch.js';
import { tempDir } from '../support/temp.js';
import { newHost, substitute } from './host.js';
import { commandsOf, readPage } from './markdown.js';

/** They would rebuild or reinstall the code under test. */
const NOT_RUN = [
  'npm run dist',
  'npm run build && npm link',
  'npm start -- push /pg/data',
  'npm run demo',
  'npm run test:quick',
  'npm test',
];
/** They stay in the foreground, or need an archive. The runbook's test runs each kind. */
const IN_RUNBOOK = [
  "direct-backup serve /pg/look --to-time '10 minutes ago'",
  'direct-backup serve /pg/data --fill --keep-archiving',
  "direct-backup events /pg/data --since '3 hours ago'",
  'direct-backup extract /pg/data --dbname shop --table orders --before-xid 90412 --output back.sql',
];
/** It would change the host. test/operations/setup/install covers `--install` under a private /etc. */
const SETUP = 'sudo -E direct-backup setup /pg/data --repo s3://backups/main --keep-within 14d --install --restart';

const commands = commandsOf(readPage('README.md'));

test('the commands that cannot be run here are the listed ones, and name scripts that exist', () => {
  const { scripts, version } = JSON.parse(readPage('package.json'));
  const notRun = commands.filter(({ output }) => output === undefined).map(({ text }) => text.replace(/ +#.*/, ''));
  expect(notRun).toEqual([...IN_RUNBOOK, `sudo apt install ./direct-backup_${version}-1_amd64.deb`, ...NOT_RUN, SETUP]);
  for (const text of NOT_RUN) expect(scripts).toHaveProperty(/^npm (?:run )?([\w:]+)/.exec(text)[1]);
});

test("the README's commands print what it shows, and bring the rows back", async () => {
  const shared = await makeOwnedScratch('mnt', await tempDir());
  const host = await newHost(shared, 5432);
  await host.startCluster();
  await host.sql('CREATE TABLE orders AS SELECT generate_series(1, 1000) AS id');
  const paths = { '/pg/': `${host.root}/`, '/mnt/': `${shared}/` };

  for (const { text, output } of commands.filter((command) => command.output !== undefined)) {
    const printed = await host.shell(substitute(text, paths));
    // Lines break by the length of the paths, so that is done once they are the README's.
    const lines = substitute(printed, { [host.root]: '/pg', [shared]: '/mnt' }).split('\n');
    expect(masked(lines.flatMap((line) => wrap(line)).join('\n'))).toBe(masked(output));
  }

  await host.crash();
  await host.shell('pg_ctl start -D restored -l restored.log');
  expect(await host.sql('SELECT sum(id) FROM orders')).toBe('500500');
});

/** Hides ids, times, numbers with their units, and what depends on the host's disks and kernel. */
function masked(output: string) {
  return output
    .trimEnd()
    .replace(/\d{8}T\S+/g, 'ID')
    .replace(/\d{4}-\d\d-\d\d \S+/g, 'TIME')
    .replace(/, kswapd scanned .*/, '')
    .replace(/no RAID stripe|stripe of .*/, 'STRIPE')
    .replace(/\d[\d.,]*(?<!,)( ?[KMG]i?B| B|ms|m \d+s|s|m)?/g, 'N')
    .replace(/N readers/g, 'N reader');
}
