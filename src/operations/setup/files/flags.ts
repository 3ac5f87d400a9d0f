import { resolve } from 'node:path';
import { type Duration, parseDuration, parseWait, readDuration } from '../../../common/duration.js';
import { NO_KEY } from '../../../repository/input.js';
import type { Floor, Tier } from '../../backpressure/control/policy.js';
import { flagName } from '../option-names.js';
import type { CarriedOptions } from '../setup-options.js';

export type CarriedName = keyof CarriedOptions;

const TIME_UNITS_MS = { d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000, ms: 1 };
const SIZE_UNITS_BYTES = { GB: 1e9, GiB: 2 ** 30, MB: 1e6, MiB: 2 ** 20, kB: 1e3, KiB: 2 ** 10, B: 1 };

/** How each value that is not plain text or a count is typed, so that the command line reads it back exactly. */
const SPELLINGS: { readonly [Name in CarriedName]?: (value: never, name: string) => string } = {
  keyFile: (path: string) => (path === NO_KEY ? path : resolve(path)),
  maxPackAge: spellDuration,
  finishWithin: spellDuration,
  timeout: spellDuration,
  lockWait: spellDuration,
  standbyWait: spellDuration,
  keepWithin: spellDuration,
  keepWal: spellDuration,
  interval: spellDuration,
  readSize: spellSize,
  maxMemory: spellSize,
  maxReadRate: spellRate,
  maxUploadRate: spellRate,
  baseline: spellRate,
  tiers: (tiers: readonly Tier[]) => tiers.map(({ segments, percent }) => `${segments}:${percent}%`).join(','),
  floor: (floor: Floor) => ('percent' in floor ? `${floor.percent}%` : spellRate(floor.bytesPerSecond)),
};

/** The flags for those of `names` that have a value. */
export function flagsOf(options: CarriedOptions, names: readonly CarriedName[]): string[] {
  return names.flatMap((name) => {
    const value = options[name];
    if (value === undefined) return [];
    const flag = flagName(name === 'repos' ? 'repo' : name);
    const spell = SPELLINGS[name];
    const texts = spell ? [spell(value as never, name)] : [value].flat().map(String);
    return texts.flatMap((text) => (text.startsWith('-') ? [`${flag}=${text}`] : [flag, text]));
  });
}

export function millisecondsOf(duration: Duration, name: string): number {
  const canBeMonths = ['keepWithin', 'keepWal', 'maxPackAge'].includes(name);
  return readDuration(name, duration, canBeMonths ? parseDuration : parseWait);
}

/** As both systemd and our options read it. */
export function spellDuration(duration: Duration, name: string): string {
  const ms = millisecondsOf(duration, name);
  return ms === 0 ? '0' : inLargestUnit(ms, TIME_UNITS_MS);
}

function spellSize(bytes: number): string {
  return inLargestUnit(Math.ceil(bytes), SIZE_UNITS_BYTES);
}

function spellRate(bytesPerSecond: number): string {
  return `${spellSize(bytesPerSecond)}/s`;
}

function inLargestUnit(amount: number, units: Readonly<Record<string, number>>): string {
  const [unit, size] = Object.entries(units).find(([, each]) => amount % each === 0) ?? ['', 1];
  return `${amount / size}${unit}`;
}
