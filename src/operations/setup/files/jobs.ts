import { RETENTION_OPTIONS } from '../option-names.js';
import type { CarriedOptions, ConfiguredSettings } from '../setup-options.js';
import { type CarriedName, millisecondsOf } from './flags.js';

const HOUR_MS = 3_600_000;
const PUSH_TIMEOUT_MS = 6 * HOUR_MS;

export const DEFAULT_RULES: CarriedOptions = { keepWithin: '35d', keepMonthly: 12, keepWal: '35d' };
const READING = ['io', 'readSize', 'readers', 'maxMemory', 'pace', 'maxReadRate', 'maxReadIops'] as const;

/** One of our commands, as setup writes it. */
export interface JobTemplate {
  readonly command: string;
  readonly takesDir?: true;
  /** Besides the repositories and their key. */
  readonly options: readonly CarriedName[];
  /** It picks a source out of the repository, and without --source would take other clusters' too. */
  readonly picksSource?: true;
  /** For what neither setup nor the configuration was told. */
  readonly defaults?: (told: ConfiguredSettings, patroni: boolean) => CarriedOptions;
}

export interface TimedJobTemplate extends JobTemplate {
  readonly description: string;
  /** As systemd's OnCalendar. */
  readonly calendar: string;
  /** It runs many times a day: on time, briefly, and without a word while all is well. */
  readonly isFrequent?: true;
}

export const PUSH: TimedJobTemplate = {
  command: 'push',
  description: 'Back up PostgreSQL',
  calendar: '*-*-* 01:00',
  takesDir: true,
  options: [
    'source',
    'dbname',
    'checkpoint',
    'compressLevel',
    'changes',
    'maxPackAge',
    'ifRole',
    'standbyWait',
    ...READING,
    'maxUploadRate',
    'finishWithin',
    'timeout',
    'lockWait',
  ],
  defaults: ({ finishWithin = 0, ifRole }, patroni) => ({
    checkpoint: 'spread',
    timeout: Math.max(PUSH_TIMEOUT_MS, millisecondsOf(finishWithin, 'finishWithin') + HOUR_MS),
    ...(patroni && { ifRole: 'primary' }),
    // The nodes' timers fire up to 30 minutes apart.
    ...(ifRole === 'prefer-standby' && { standbyWait: '35m' }),
  }),
};

export const PRUNE: TimedJobTemplate = {
  command: 'prune',
  description: 'Delete the backups and WAL that no rule keeps',
  // Well after the push, beside which it could free nothing.
  calendar: '*-*-* 12:00',
  options: ['source', ...RETENTION_OPTIONS],
  picksSource: true,
  defaults: (told) => (hasRule(told) || told.reposWithRules?.length ? {} : DEFAULT_RULES),
};

export const STATUS: TimedJobTemplate = {
  command: 'status',
  description: 'Check that the backups are recent and WAL arrives',
  calendar: '*:0/15',
  isFrequent: true,
  takesDir: true,
  options: ['source'],
};

/** Each gets a service and a timer. */
export const TIMED_JOBS: readonly TimedJobTemplate[] = [
  PUSH,
  PRUNE,
  {
    command: 'verify',
    description: 'Check the stored backups and WAL',
    calendar: 'Sun *-*-* 14:00',
    options: ['source', ...READING],
    picksSource: true,
  },
  {
    command: 'drill',
    description: 'Restore the latest backup into scratch space and check it',
    calendar: 'Sat *-*-* 14:00',
    options: ['source', ...READING],
    picksSource: true,
  },
  STATUS,
];

export const INIT: JobTemplate = { command: 'init', options: [] };
export const WAL_PUSH: JobTemplate = { command: 'wal-push', options: ['source', 'compressLevel', 'io'] };
export const WAL_STREAM: JobTemplate = {
  command: 'wal-stream',
  takesDir: true,
  options: ['source', 'dbname', 'compressLevel'],
};
export const WAL_FETCH: JobTemplate = { command: 'wal-fetch', options: ['source'] };
export const RESTORE: JobTemplate = {
  command: 'restore',
  takesDir: true,
  options: ['source', 'io'],
  picksSource: true,
};

export function hasRule(options: CarriedOptions): boolean {
  return RETENTION_OPTIONS.some((rule) => options[rule] !== undefined);
}
