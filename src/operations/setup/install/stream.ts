// The wal-stream service, which is installed unless it is declined.
import { exists } from '../../../common/optional-file.js';
import { namesStandby } from '../../../postgres/config/standby-names.js';
import { WAL_STREAM } from '../files/jobs.js';
import { unitName, unitPath } from '../files/units.js';
import { runAsOwner } from './as-owner.js';
import { type Installation, refusal, type Step } from './installation.js';
import { systemctl, type UnitState } from './systemctl.js';

interface Circumstances {
  readonly state: UnitState | undefined;
  /** Its unit or its secrets are written in this run. */
  readonly hasChanged: boolean;
  /** An earlier run got as far as the timers, and so past this. */
  readonly wasInstalled: boolean;
}

export async function startStream(
  { cluster, signal, warn }: Installation,
  { state, hasChanged, wasInstalled }: Circumstances,
): Promise<Step[]> {
  const unit = unitName(cluster, WAL_STREAM.command, 'service');
  if (wasInstalled && !state?.isEnabled && (await exists(unitPath(unit)))) {
    warn(`${unit} is disabled, and stays so; \`systemctl enable --now ${unit}\` starts it, and --no-stream removes it`);
    return [];
  }
  if (state?.isEnabled && state.isActive && !hasChanged) return [];
  const run = (): Promise<string> => systemctl(signal, 'enable', unit).then(() => systemctl(signal, 'restart', unit));
  return [{ text: 'Start the wal-stream service', run }];
}

/** What comes before its unit is removed. */
export function stopStream(installation: Installation): Step[] {
  const { cluster, commands, signal } = installation;
  const unit = unitName(cluster, WAL_STREAM.command, 'service');
  if (namesStandby(cluster.settings.get('synchronous_standby_names'))) {
    throw refusal(
      `synchronous_standby_names has direct-backup, so without ${unit} commits could wait for ever`,
      'take it out of that setting first, and reload the server',
    );
  }
  const retire = {
    text: 'tell status that streaming has stopped on purpose',
    run: () => runAsOwner(installation, [...commands.of(WAL_STREAM), '--retire']),
  };
  return [
    { text: `stop ${unit}`, run: () => systemctl(signal, 'disable', '--now', unit) },
    ...(cluster.systemId === null ? [] : [retire]),
  ];
}
