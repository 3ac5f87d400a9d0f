/**
 * An ISO 8601 time as PostgreSQL writes it, and as `--to-time` takes it. It keeps all its digits, because one that is
 * rounded may lie outside what can be recovered.
 */
export function formatTime(iso: string): string {
  return iso.replace('T', ' ').replace('Z', '+00');
}
