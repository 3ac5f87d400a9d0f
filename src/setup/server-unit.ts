import { BackupError } from '../errors.js';
import { DATABASE_SERVICE, runningService, SERVICE_NAME } from '../postgres/server-service.js';

const OTHER_UNIT_TYPE = /\.(socket|target|scope|slice|timer|mount|path)$/;

export interface ServerUnit {
  readonly name: string;
  /** Debian's unit runs as root, and starts the server with an environment of its own. */
  readonly kind: 'debian' | 'patroni' | 'other';
}

interface Clues {
  readonly dir: string;
  /** `VERSION-NAME`, for a cluster in Debian's layout. */
  readonly debianName: string | null;
  readonly unit?: string | undefined;
  readonly patroni?: boolean | undefined;
}

/** The service that is named, else the running server's, else the usual one. */
export async function findServerUnit(clues: Clues, warn: (warning: string) => void): Promise<ServerUnit> {
  const name = clues.unit === undefined ? await detect(clues, warn) : checked(clues.unit);
  if (clues.patroni || /patroni/i.test(name)) return { name, kind: 'patroni' };
  return { name, kind: name.startsWith('postgresql@') ? 'debian' : 'other' };
}

async function detect({ dir, debianName, patroni }: Clues, warn: (warning: string) => void): Promise<string> {
  const running = await runningService(dir);
  if (running !== null && DATABASE_SERVICE.test(running)) return running;
  if (debianName !== null && !patroni) return `postgresql@${debianName}.service`;
  const guess = patroni ? 'patroni.service' : 'postgresql.service';
  const why = running === null ? 'no systemd service was seen to run this cluster' : `its server runs in ${running}`;
  warn(`${why}, and ${guess} is only a guess; name its service with --unit`);
  return guess;
}

function checked(unit: string): string {
  const name = unit.endsWith('.service') ? unit : `${unit}.service`;
  if (SERVICE_NAME.test(name) && !OTHER_UNIT_TYPE.test(unit)) return name;
  throw new BackupError('USAGE', `${JSON.stringify(unit)} is not the name of a systemd service`, {
    hint: 'give one such as postgresql@17-main.service or patroni.service',
  });
}
