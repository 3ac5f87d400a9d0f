// Tells a slow store from one that has stopped, for whoever will not wait for the second kind.
let arrivals = 0;

/** Some bytes have come from a store, to this thread. */
export function noteArrival(): void {
  arrivals++;
}

/** It changes for as long as any store delivers. */
export function countArrivals(): number {
  return arrivals;
}
