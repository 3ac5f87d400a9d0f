import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { encodePath, resolveExisting } from '../common/paths.js';
import { blockDeviceOf, drivesOf } from '../linux/block-device.js';
import { linkedTablespaces } from '../postgres/tablespace-links.js';

/** A file system on a block device. */
export interface Disk {
  /** As `stat` gives it. */
  readonly device: number;
  readonly sysfsDir: string;
  readonly drives: readonly string[];
}

/** Which of a job's disks have a drive in common with a server's. */
export class SharedDisks {
  readonly #own = new Map<number, Disk>();
  /** By data directory. Null while it is not known. */
  readonly #serverDrives = new Map<string, readonly string[] | null>();

  async add(paths: readonly string[]): Promise<Disk[]> {
    const disks = await disksOf(paths);
    for (const disk of disks) this.#own.set(disk.device, disk);
    return disks;
  }

  /** A server whose place is not known, which null stands for, may be on any of them. */
  with(dataDirectories: readonly (string | null)[]): Disk[] {
    const servers = dataDirectories.map((dir) => (dir === null ? null : this.#drivesUnder(dir)));
    return [...this.#own.values()].filter(({ drives }) =>
      servers.some((theirs) => theirs?.some((drive) => drives.includes(drive)) ?? true),
    );
  }

  #drivesUnder(dir: string): readonly string[] | null {
    if (!this.#serverDrives.has(dir)) {
      this.#serverDrives.set(dir, null);
      // That of a server in a container is no path of ours, and stays unknown.
      stat(encodePath(join(dir, 'postmaster.pid')))
        .then(() => disksOf([dir, join(dir, 'pg_wal'), ...linkedTablespaces(dir)]))
        .then((disks) =>
          this.#serverDrives.set(
            dir,
            disks.flatMap(({ drives }) => drives),
          ),
        )
        .catch(() => {});
    }
    return this.#serverDrives.get(dir) ?? null;
  }
}

async function disksOf(paths: readonly string[]): Promise<Disk[]> {
  const diskOf = async (path: string): Promise<Disk[]> => {
    const { existing } = await resolveExisting(path);
    const [{ dev }, device] = await Promise.all([stat(encodePath(existing)), blockDeviceOf(existing)]);
    if (!device) return [];
    const drives = drivesOf(device).map(({ number }) => number);
    return [{ device: dev, sysfsDir: `/sys/dev/block/${device.number}`, drives }];
  };
  // A tablespace can be dropped at any moment.
  return (await Promise.all(paths.map((path) => diskOf(path).catch(() => [])))).flat();
}
