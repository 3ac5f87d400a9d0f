import { expect, test } from 'vitest';
import { intendedCommand } from '../../src/cli/commands/index.js';

// The answer decides where export's summary goes, and which exit codes PostgreSQL sees.
test.each([
  ['--json export --repo copy', 'export'],
  ['--config status --no-quiet export --source list', 'export'],
  ['--config=c.toml wal-push --source push pg_wal/1', 'wal-push'],
  ['--json init --repo export', 'init'],
  ['--quiet push wal-fetch', 'push'],
  ['--source list wal-fetch NAME out', 'wal-fetch'],
])('"%s" is meant for %s, whatever its other words are named like', (line, name) => {
  expect(intendedCommand(line.split(' ')).name).toBe(name);
});
