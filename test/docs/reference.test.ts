import { expect, test } from 'vitest';
import { COMMANDS } from '../../src/cli/commands/index.js';
import { COMMON_OPTIONS, OPTIONS } from '../../src/cli/options/options.js';
import { renderReference } from './render-reference.js';

test('docs/reference.md is current (regenerate it: npm test -- test/docs/reference.test.ts --update)', async () => {
  await expect(renderReference()).toMatchFileSnapshot('../../docs/reference.md');
});

test('every option in the table belongs to a command', () => {
  const used = new Set([...COMMON_OPTIONS, ...COMMANDS.flatMap((command) => command.options)]);
  expect([...used].sort()).toEqual(Object.keys(OPTIONS).sort());
});
