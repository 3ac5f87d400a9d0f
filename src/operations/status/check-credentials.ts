import { accessTo } from '../../storage/drivers.js';
import type { StatusFinding } from './report.js';

const NOTICE_MS = 7 * 24 * 3_600_000;

/** A token that may only read is not the archiver's, and is often made for the hour. */
export async function checkCredentials(url: string, nowMs: number): Promise<StatusFinding[]> {
  const { description, expiresAt, mayWrite } = (await accessTo(url))?.credentials ?? {};
  if (!mayWrite || !expiresAt || expiresAt.getTime() - nowMs > NOTICE_MS) return [];
  const message = `${description} expires at ${expiresAt.toISOString()}, and archiving with it`;
  return [{ check: 'credentials', message, hint: 'give the server and the jobs a new one, and restart the server' }];
}
