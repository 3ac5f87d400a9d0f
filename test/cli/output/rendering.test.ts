import { execFileSync } from 'node:child_process';
import { Writable } from 'node:stream';
import fc from 'fast-check';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { printable, shellWord } from '../../../src/cli/output/escape.js';
import { formatBytes, formatDuration, formatTable } from '../../../src/cli/output/format.js';
import { ProgressMeter } from '../../../src/cli/output/progress-meter.js';
import { Reporter } from '../../../src/cli/output/reporter.js';
import { BackupError, redactSecrets } from '../../../src/common/errors.js';
import { encodePath } from '../../../src/common/paths.js';

const SEED = 20_261_018;
const MiB = 2 ** 20;
const copying = (doneMiB, totalMiB = 2048) => ({
  phase: 'copying',
  bytesDone: doneMiB * MiB,
  bytesTotal: totalMiB * MiB,
});

describe('text', () => {
  test('sizes and durations round without spilling over their unit', () => {
    const sizes = [0, 1023, 1536, MiB - 1, 99.99 * MiB, -3 * MiB].map(formatBytes);
    expect(sizes).toEqual(['0 B', '1023 B', '1.50 KiB', '1.00 MiB', '100 MiB', '-3.00 MiB']);
    expect([0.44, 9.96, 59.6, 185, 7199].map(formatDuration)).toEqual(['0.4s', '10s', '1m 00s', '3m 05s', '2h 00m']);
  });

  test('control characters and bytes that are not UTF-8 are escaped, and other scripts are not', () => {
    expect(printable('a\nb\x1b[2J\u009b\u202e\udcff 日本 🐘')).toBe('a\\nb\\x1b[2J\\u009b\\u202e\\xff 日本 🐘');
  });

  test('a shell reads any quoted path back as the same bytes', () => {
    const unit = fc.constantFrom(...'a/ \'"\\$`!*~;\n\t\x1b\x7fé', '\udcff');
    const paths = fc.sample(fc.string({ unit }), { seed: SEED, numRuns: 300 });
    const echoed = execFileSync('bash', ['-c', `printf '%s\\0' ${paths.map(shellWord).map(printable).join(' ')}`]);
    expect(echoed).toEqual(encodePath(paths.map((path) => `${path}\0`).join('')));
  });

  test('a table lines up after escaping, with numbers to the right', () => {
    const rows = [
      ['NAME', 'SIZE', 'OK'],
      ['a\tb\n', '1 B', 'yes'],
    ];
    expect(formatTable(rows, [1])).toEqual(['NAME    SIZE  OK', 'a\\tb\\n   1 B  yes']);
  });

  test.each([
    ['host=db password=hunter2 user=me', 'host=db password=*** user=me'],
    ["password = 'hun\\' ter2' user=me", 'password = *** user=me'],
    ["sslpassword='never closed", 'sslpassword=***'],
    ['postgresql://me:hun/t@er 2@db/app', 'postgresql://me:***@db/app'],
    ['/home/postgres:/me:hunter2@db/app', '/home/postgres:/me:***@db/app'],
    ['postgres://db/app?password=hunter2', 'postgres://db/app?password=***'],
    ['s3://key:sec/ret@bucket/prefix', 's3://key:***@bucket/prefix'],
    [
      'password authentication failed at http://127.0.0.1:9000',
      'password authentication failed at http://127.0.0.1:9000',
    ],
  ])('%s is shown as %s', (text, shown) => {
    expect(redactSecrets(text)).toBe(shown);
  });
});

describe('the progress line', () => {
  function meterAfter(...reports) {
    const meter = new ProgressMeter();
    for (const [seconds, progress] of reports) meter.record(progress, seconds * 1000);
    return meter;
  }

  test('gives the rate and time left, not counting the wait for the checkpoint', () => {
    const meter = meterAfter([0, { ...copying(0), phase: 'checkpoint' }], [60, copying(0)], [64, copying(1024)]);
    expect(meter.line(79)).toBe('[==========          ]  50%  1.00 GiB of 2.00 GiB  256 MiB/s  4s left');
    expect(meter.line(30)).toBe('50%  256 MiB/s  4s left');
  });

  test('shows a stall instead of promising an end', () => {
    const meter = meterAfter([0, copying(0)], [1, copying(512)], [12, copying(512)]);
    expect(meter.line()).toBe('25%  512 MiB of 2.00 GiB  0 B/s');
  });

  test('fits any width and stays within 100%, whatever the estimate was', () => {
    const property = fc.property(fc.nat(120), fc.nat(1e7), fc.nat(1e7), (columns, done, total) => {
      const line = meterAfter([0, copying(0, total)], [2, copying(done, total)]).line(columns);
      expect(line.length).toBeLessThanOrEqual(columns);
      expect(line).not.toMatch(/NaN|Infinity|-|(?!100%)\d{3}%/);
    });
    fc.assert(property, { seed: SEED, numRuns: 500 });
  });
});

describe('the reporter', () => {
  afterEach(() => vi.useRealTimers());

  function capture({ isTTY = false, env = {}, ...mode } = {}) {
    const printed = { stdout: '', stderr: '' };
    const stream = (name) =>
      new Writable({
        write(chunk, _, done) {
          printed[name] += chunk;
          done();
        },
      });
    const stderr = Object.assign(stream('stderr'), { isTTY, columns: 20 });
    return { printed, reporter: new Reporter(mode, { stdout: stream('stdout'), stderr, env }) };
  }

  test('a warning is printed as it arises and not again with the result', () => {
    const { reporter, printed } = capture();
    reporter.warn('first');
    expect(printed.stderr).toBe('warning: first\n');
    reporter.result({ result: {}, lines: ['done'], warnings: ['first', 'second'] });
    expect(printed).toEqual({ stdout: 'done\n', stderr: 'warning: first\nwarning: second\n' });
  });

  test('a log gets a plain line every ten seconds', () => {
    vi.useFakeTimers({ toFake: ['performance'] });
    const { reporter, printed } = capture();
    for (let second = 0; second < 25; second++) {
      reporter.progress(copying(second * 10));
      vi.advanceTimersByTime(1000);
    }
    expect(printed.stderr.trimEnd().split('\n')).toEqual([
      'progress: 0%  0 B of 2.00 GiB',
      'progress: 4%  100 MiB of 2.00 GiB  10.0 MiB/s  3m 15s left',
      'progress: 9%  200 MiB of 2.00 GiB  10.0 MiB/s  3m 05s left',
    ]);
  });

  test.each([
    [{}, '\r0%\x1b[K\r\x1b[K\x1b[33mwarning:\x1b[0m slow\n'],
    [{ NO_COLOR: '1' }, '\r0%\x1b[K\r\x1b[Kwarning: slow\n'],
    [{ TERM: 'dumb' }, 'progress: 0%  10.0 MiB of 2.00 GiB\nwarning: slow\n'],
  ])('on a terminal with %o, a warning gets a line of its own', (env, expected) => {
    const { reporter, printed } = capture({ isTTY: true, env });
    reporter.progress(copying(10));
    reporter.warn('slow');
    expect(printed.stderr).toBe(expected);
  });

  test.each([
    [false, ''],
    [true, 'summary\n'],
  ])('--quiet keeps warnings, and the summary only for damage (damaged: %s)', (damaged, stdout) => {
    const { reporter, printed } = capture({ quiet: true });
    reporter.progress(copying(1));
    reporter.result({ result: {}, lines: ['summary'], warnings: ['w'], isSummary: true, damaged });
    expect(printed).toEqual({ stdout, stderr: 'warning: w\n' });
  });

  test('--verbose prints the chain of causes without its secrets', () => {
    const { reporter, printed } = capture({ verbose: true });
    const cause = new Error('bad postgres://me:hunter2@db', { cause: new TypeError('Invalid URL') });
    reporter.error(new BackupError('POSTGRES_CONNECTION', 'cannot connect', { hint: 'check it', cause }));
    expect(printed.stderr).toBe(
      'error: cannot connect\ncause: Error: bad postgres://me:***@db\ncause: TypeError: Invalid URL\nhint: check it\n',
    );
  });
});
