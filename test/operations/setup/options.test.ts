import { expect, test } from 'vitest';
import { COMMANDS } from '../../../src/cli/commands/index.js';
import {
  INIT,
  RESTORE,
  TIMED_JOBS,
  WAL_FETCH,
  WAL_PUSH,
  WAL_STREAM,
} from '../../../src/operations/setup/files/jobs.js';
import { BACKPRESSURE_OPTIONS } from '../../../src/operations/setup/option-names.js';

const JOBS = [
  ...TIMED_JOBS,
  INIT,
  WAL_PUSH,
  WAL_STREAM,
  WAL_FETCH,
  RESTORE,
  { command: 'backpressure', options: BACKPRESSURE_OPTIONS },
];
const optionsOf = (command) => COMMANDS.find(({ name }) => name === command).options;

test('setup drops none of the options that it takes from other commands', () => {
  const carried = JOBS.flatMap(({ options }) => options);
  const rest = optionsOf('setup').filter((name) => !carried.includes(name));
  expect(rest).toEqual([
    ...['install', 'yes', 'dryRun', 'restart', 'backpressure', 'force'],
    ...['output', 'patroni', 'cloneFrom', 'toTime', 'walDir', 'unit', 'stream', 'repo', 'keyFile', 'passphrase'],
  ]);
});

test('setup gives each command only options that it takes', () => {
  for (const { command, options } of JOBS) expect(optionsOf(command)).toEqual(expect.arrayContaining([...options]));
});
