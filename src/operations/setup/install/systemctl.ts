import { runProgram } from '../../../server/programs.js';
import { failure } from './installation.js';

const JOURNAL_LINES = 8;

export interface UnitState {
  readonly isLoaded: boolean;
  readonly isEnabled: boolean;
  readonly isActive: boolean;
  /** Its files have changed since systemd read them. */
  readonly isStale: boolean;
}

export async function systemctl(signal: AbortSignal, ...words: string[]): Promise<string> {
  const { ok, output } = await runProgram('systemctl', words, { owner: null, signal });
  if (ok) return output;
  throw failure(`systemctl ${words.join(' ')} failed: ${oneLine(output)}`, 'see `journalctl -e`, and mend that');
}

export async function unitStates(signal: AbortSignal, units: readonly string[]): Promise<Map<string, UnitState>> {
  const properties = '--property=LoadState,UnitFileState,ActiveState,NeedDaemonReload';
  const blocks = (await systemctl(signal, 'show', properties, ...units)).split('\n\n');
  return new Map(
    units.map((unit, index) => {
      const lines = blocks[index]?.split('\n') ?? [];
      const state = {
        isLoaded: lines.includes('LoadState=loaded'),
        isEnabled: lines.includes('UnitFileState=enabled'),
        isActive: lines.includes('ActiveState=active'),
        isStale: lines.includes('NeedDaemonReload=yes'),
      };
      return [unit, state];
    }),
  );
}

/** Runs a job's service to its end, or waits for the run that is under way. */
export async function runService(signal: AbortSignal, unit: string): Promise<void> {
  const since = `--since=@${Math.floor(Date.now() / 1000)}`;
  const started = await runProgram('systemctl', ['start', unit], { owner: null, signal });
  if (started.ok) return;
  const words = [
    `--unit=${unit}`,
    '--identifier=direct-backup',
    since,
    `--lines=${JOURNAL_LINES}`,
    '--output=cat',
    '--quiet',
  ];
  const log = await runProgram('journalctl', words, { owner: null, signal });
  const why = oneLine((log.ok && log.output) || started.output);
  throw failure(`${unit} failed: ${why}`, `\`journalctl -u ${unit}\` has its whole log`);
}

export function oneLine(output: string): string {
  return output.trim().replace(/\s*\n\s*/g, ' ');
}
