import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type ConnectionOptions, checkServerIdentity } from 'node:tls';
import { fileError, usageError } from '../../common/errors.js';
import type { Conninfo } from './conninfo.js';

const SSL_MODES = ['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full'];

/** The ways to reach a server over TCP that libpq's `sslmode` permits, in the order to try them. False is no TLS. */
export async function tlsChoices(settings: Conninfo, home: string): Promise<(ConnectionOptions | false)[]> {
  const mode = settings.sslmode ?? (settings.sslrootcert === 'system' ? 'verify-full' : 'prefer');
  if (!SSL_MODES.includes(mode)) {
    throw usageError(`${JSON.stringify(mode)} is not an sslmode`, `use one of ${SSL_MODES.join(', ')}`);
  }
  if (settings.sslrootcert === 'system' && mode !== 'verify-full') {
    throw usageError(
      `sslrootcert=system cannot be used with sslmode=${mode}`,
      "use sslmode=verify-full: anyone can get a certificate from those authorities, so the host's name must be checked",
    );
  }
  if (mode === 'disable') return [false];
  const load = (path: string | undefined, usualName: string): Promise<Buffer | undefined> =>
    readFile(path ?? join(home, '.postgresql', usualName)).catch((error: unknown) => {
      if (path === undefined) return undefined;
      throw fileError(error, `read ${path}`);
    });
  const ca = settings.sslrootcert === 'system' ? undefined : await load(settings.sslrootcert, 'root.crt');
  if (mode === 'verify-ca' && !ca) {
    throw usageError('sslmode=verify-ca needs a root certificate', 'name its file with sslrootcert');
  }
  const tls: ConnectionOptions = {
    ca,
    cert: await load(settings.sslcert, 'postgresql.crt'),
    key: await load(settings.sslkey, 'postgresql.key'),
    rejectUnauthorized: mode.startsWith('verify') || (mode === 'require' && ca !== undefined),
    checkServerIdentity: (host, certificate) =>
      mode === 'verify-full' ? checkServerIdentity(settings.host ?? host, certificate) : undefined,
  };
  if (mode === 'allow') return [false, tls];
  return mode === 'prefer' ? [tls, false] : [tls];
}
