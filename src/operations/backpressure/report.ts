import type { DataDirectory } from '../../postgres/data-directory.js';
import type { ClusterProcess } from './cgroups/roles.js';
import type { Service } from './cgroups/service.js';
import { baselineOf, type Decision } from './control/controller.js';
import type { Policy } from './control/policy.js';
import { type SavedState, type ServerState, stateOf } from './pass.js';

/** What one pass saw and decided. */
export interface BackpressureReport {
  readonly at: string;
  readonly state: ServerState;
  /** What waits to be archived. */
  readonly backlog: { readonly segments: number; readonly bytes: number };
  /** How much more WAL fits, in free space and recycled segments. */
  readonly roomBytes: number;
  /** At these rates. Null unless the backlog is growing. */
  readonly secondsUntilFull: number | null;
  readonly rates: { readonly madeBytesPerSecond: number; readonly drainedBytesPerSecond: number };
  /** `derived` means from what the server was seen to write, for want of a given one. */
  readonly baseline: { readonly bytesPerSecond: number | null; readonly derived: boolean };
  readonly decision: Decision;
  /** The decision differs from that of the pass before. */
  readonly changed: boolean;
  /** The kernel holds the decision. False in a dry run, and while the server is stopped. */
  readonly enforced: boolean;
  readonly cgroup: string | null;
  /** Those that a write cap is put on. */
  readonly devices: readonly string[];
  /** Each one's group for as long as a cap is in force. */
  readonly processes: readonly ClusterProcess[];
  readonly warnings: readonly string[];
}

export function reportOn(
  { atMs, backlog, controller }: SavedState,
  { cluster, service, policy }: { cluster: DataDirectory; service: Service | null; policy: Policy },
  { enforced, changed, warnings }: Pick<BackpressureReport, 'enforced' | 'changed' | 'warnings'>,
): BackpressureReport {
  const { made, drained } = controller.rates;
  const growth = Math.round(made - drained);
  return {
    at: new Date(atMs).toISOString(),
    state: stateOf(cluster, service),
    backlog: { segments: backlog.segments, bytes: backlog.segments * cluster.control.walSegmentSize },
    roomBytes: backlog.roomBytes,
    secondsUntilFull: growth > 0 && backlog.segments > 0 ? Math.round(backlog.roomBytes / growth) : null,
    rates: { madeBytesPerSecond: Math.round(made), drainedBytesPerSecond: Math.round(drained) },
    baseline: { bytesPerSecond: baselineOf(controller, policy), derived: policy.baseline === null },
    decision: controller.decision,
    changed,
    enforced,
    cgroup: service?.cgroupDirectory ?? null,
    devices: service?.devices ?? [],
    processes: service?.processes() ?? [],
    warnings: [...warnings],
  };
}
