import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { DRIVERS, isRemoteUrl, placeOf } from '../../src/storage/drivers.js';

const variables = [...new Set(DRIVERS.values())].flatMap((driver) => driver.variables ?? []);

// Otherwise the launcher would take a segment that was archived ahead to one store for archived in another.
test.each(variables)('the launcher reads the $prefix variables that choose a store', (own) => {
  const launcher = readFileSync(new URL('../../bin/direct-backup', import.meta.url), 'utf8');
  const read = new Set(launcher.match(new RegExp(`(?<=\\$\\{)${own.prefix}\\w+`, 'g')));
  expect(read).toEqual(new Set(own.choosePlace));
  expect(own.choosePlace.filter((name) => !(name in own.settings) && !own.secrets.test(name))).toEqual([]);
});

test('no variable is both handed on and secret', () => {
  const names = variables.flatMap(({ settings }) => Object.keys(settings));
  expect(names.filter((name) => variables.some(({ secrets }) => secrets.test(name)))).toEqual([]);
});

test('a place keeps only the settings that say which store it is', () => {
  expect(placeOf('s3://b/p?endpoint=http://localhost&region=x')).toBe('s3://b/p?endpoint=http://localhost');
  expect(placeOf('azure://box/p?account=one&access-tier=Cool')).toBe('azure://box/p?account=one');
  expect(placeOf('s3://b/p?region=x')).toBe('s3://b/p');
  for (const url of ['/a?region=x', 'file:///a?b', 'memory://a?b=c']) expect(placeOf(url)).toBe(url);
});

test('only the URL of a store on the network is remote', () => {
  expect(['S3://b', 'file:///a', '/a', 's3', 'memory://a'].filter(isRemoteUrl)).toEqual(['S3://b']);
});
