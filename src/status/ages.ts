/** Never negative, though another host's clock may be ahead. */
export function secondsSince(time: string, nowMs: number): number {
  return Math.max(0, Math.round(nowMs - Date.parse(time)) / 1000);
}
