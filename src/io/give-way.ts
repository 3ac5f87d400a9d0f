// A query that wakes on a CPU that we are using can wait there until the next tick, up to 10 ms. So while a thread is
// being paced, it offers the CPU between the steps of its work, which are a fraction of a millisecond each.
import { addon } from './addon.js';

let isCourteous = false;

/** For the calling thread. */
export function setCourteous(value: boolean): void {
  isCourteous = value;
}

export function giveWay(): void {
  if (isCourteous) addon<{ yieldCpu(): void }>().yieldCpu();
}
