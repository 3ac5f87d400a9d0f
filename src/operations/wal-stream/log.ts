import type { Job } from '../../job/job.js';
import type { LaneContext } from './lane.js';

type Callback = ((text: string) => void) | undefined;

const REPEAT_MS = 60_000;
const REMEMBERED_MAX = 100;

/** A job tells a warning only once, but a service runs for months, and must tell of the second outage too. */
export function serviceLog(
  job: Job,
  { onWarning, onChange }: { readonly onWarning?: Callback; readonly onChange?: Callback },
): Pick<LaneContext, 'warn' | 'note'> {
  const toldAtMs = new Map<string, number>();
  let lastNote = '';
  const tell = (callback: Callback, text: string): void => {
    try {
      callback?.(text);
    } catch (error) {
      job.fail(error);
    }
  };
  return {
    warn(warning) {
      const gist = warning.replace(/\b\d+ (s|times)\b/g, '');
      if (performance.now() - (toldAtMs.get(gist) ?? Number.NEGATIVE_INFINITY) < REPEAT_MS) return;
      if (toldAtMs.size >= REMEMBERED_MAX) toldAtMs.clear();
      toldAtMs.set(gist, performance.now());
      tell(onWarning, warning);
    },
    note(text) {
      if (text !== lastNote) tell(onChange, text);
      lastNote = text;
    },
  };
}
