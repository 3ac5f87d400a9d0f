// What of setup's own environment the units and the server need too.
import { resolveRepository } from '../../../repository/input.js';
import { storeSecretNames, storeSettings } from '../../../storage/variables.js';
import type { InstalledCluster } from '../cluster.js';
import type { SetupOptions } from '../setup-options.js';

const LOGIN_VARIABLES = /^PG(HOST|HOSTADDR|PORT|DATABASE|USER|PASSWORD|PASSFILE|SSL\w+)$/;

/** As `NAME=value`, for the command lines. */
export function storeVariables(urls: readonly string[]): string[] {
  // Without its endpoint, WAL would be offered to AWS.
  const refuse = (error: unknown): never => {
    throw error;
  };
  return storeSettings(urls, refuse).map(([name, value]) => `${name}=${value}`);
}

/** The names of the variables that open these repositories, and whose values no file of ours may hold. */
export function secretNames(urls: readonly string[], { keyFile, passphrase }: SetupOptions): string[] {
  const secrets = urls.map((url) => resolveRepository(url, { keyFile, passphrase }).secret);
  return [
    ...storeSecretNames(urls),
    ...(secrets.some((secret) => secret && 'passphrase' in secret) ? ['DIRECT_BACKUP_PASSPHRASE'] : []),
  ];
}

/** Those with which a push from this shell would connect to the server. */
export function loginNames(): string[] {
  return Object.keys(process.env)
    .filter((name) => LOGIN_VARIABLES.test(name) && process.env[name])
    .sort();
}

/** Where the administrator may put the repositories' secrets, for the jobs and the server. Only systemd reads it. */
export function environmentFileOf({ prefix }: InstalledCluster): string {
  return `/etc/direct-backup/${prefix}.env`;
}

/** The same for the jobs' login. In the server's environment it would replace the logins of replication and Patroni. */
export function loginFileOf({ prefix }: InstalledCluster): string {
  return `/etc/direct-backup/${prefix}-login.env`;
}
