import type { LanePlan } from '../pipeline/budget.js';

const MIB = 2 ** 20;
const PACK_SECONDS = 2;
/** Room for a frame that does not compress, after others. */
const PACK_BYTES_MIN = 2 * MIB;
/** Far less than a lane can make, so the rate is still met. */
const BYTES_PER_SECOND_FOR_A_LANE = 4e6;

interface Upload {
  /** To each repository. */
  readonly bytesPerSecond: number | undefined;
  /** The lanes were asked for, or have much to read that they will not send. */
  readonly keepsLanes: boolean;
}

/**
 * An interruption loses each lane's unfinished span and unsent packs. Under a low upload cap those could be all that
 * a night's push has done, so it gets fewer lanes and smaller packs.
 */
export function fitToUpload<Plan extends LanePlan>(plan: Plan, { bytesPerSecond, keepsLanes }: Upload): Plan {
  if (bytesPerSecond === undefined) return plan;
  const packBytes = Math.max(PACK_BYTES_MIN, Math.ceil((bytesPerSecond * PACK_SECONDS) / MIB) * MIB);
  const lanes = Math.ceil(bytesPerSecond / BYTES_PER_SECOND_FOR_A_LANE);
  return {
    ...plan,
    readers: keepsLanes ? plan.readers : Math.min(plan.readers, lanes),
    packBuffers: { ...plan.packBuffers, bufferBytes: Math.min(plan.packBuffers.bufferBytes, packBytes) },
  };
}
