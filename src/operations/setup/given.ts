// A unit records what setup was told. A later run that forgets --repo or a --keep rule would quietly fall back on a default.
import type { CommandLines } from './files/command-lines.js';
import { storeVariables } from './files/environment.js';
import { TIMED_JOBS } from './files/jobs.js';
import { BACKPRESSURE_OPTIONS, flagName } from './option-names.js';
import type { SetupOptions } from './setup-options.js';

const LABEL = '# Given to setup:';
const NO_STREAM = '--no-stream';
const NAMES = [
  ...new Set(['repos', 'keyFile', ...TIMED_JOBS.flatMap(({ options }) => options), ...BACKPRESSURE_OPTIONS] as const),
];

/** Flags and variables, without their values. */
export function givenNames(options: SetupOptions, commands: CommandLines): string[] {
  return [
    ...flagsIn(options),
    ...(options.unit === undefined ? [] : ['--unit']),
    ...(options.stream === false ? [NO_STREAM] : []),
    ...(options.configuration?.paths.length ? ['--config'] : []),
    ...storeVariables(commands.urlsOf()).map((variable) => variable.replace(/=.*/s, '')),
  ];
}

export function givenLine(names: readonly string[]): string {
  return [LABEL, ...names].join(' ');
}

/** Those that `unit` records, and that neither this run nor the configuration files have. */
export function forgottenNames(unit: string, given: readonly string[], { configuration }: SetupOptions): string[] {
  const commands = [...TIMED_JOBS.map(({ command }) => command), 'backpressure'];
  const configured = commands.flatMap((command) => flagsIn(configuration?.settingsOf?.(command) ?? {}));
  return recordedNames(unit).filter((name) => ![...given, ...configured, NO_STREAM].includes(name));
}

/** Whether `unit` records that the wal-stream service was left out. */
export function declinesStream(unit: string): boolean {
  return recordedNames(unit).includes(NO_STREAM);
}

function recordedNames(unit: string): string[] {
  const line = unit.split('\n').find((one) => one.startsWith(LABEL)) ?? '';
  return line.slice(LABEL.length).match(/\S+/g) ?? [];
}

function flagsIn(options: Partial<SetupOptions>): string[] {
  return NAMES.filter((name) => options[name] !== undefined).map((name) => flagName(name === 'repos' ? 'repo' : name));
}
