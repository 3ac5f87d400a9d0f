import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { init } from '../../../src/index.js';
import { withChecksum } from '../../../src/repository/format/json.js';
import { namesIn } from '../../operations/push/incremental/story.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { tempDir } from '../../support/temp.js';

export const MARKER = 'direct-backup.json';

export async function keyFileOf(content: string | Buffer = randomBytes(32).toString('hex'), mode = 0o600) {
  const path = join(await tempDir(), 'key');
  writeFileSync(path, content, { mode });
  return path;
}

export async function encrypted() {
  const options = { repo: new MemoryStorage(), keyFile: await keyFileOf() };
  await init(options);
  return options;
}

export function cloneOf(repo: MemoryStorage) {
  const clone = new MemoryStorage();
  for (const [name, { data, modifiedAt }] of repo.objects)
    clone.objects.set(name, { data: Buffer.from(data), modifiedAt });
  return clone;
}

export const slotsIn = (repo: MemoryStorage) => namesIn(repo, 'keys/');

/** Changes fields of the marker or a slot, and gives it a checksum that holds. */
export function rewrite(repo: MemoryStorage, name: string, fields: object) {
  const { checksum: _, ...stored } = JSON.parse(String(repo.objects.get(name).data));
  repo.objects.get(name).data = withChecksum({ ...stored, ...fields });
}

export const codeOf = (call: Promise<unknown>) =>
  call.then(
    () => 'ok',
    (error) => error.code,
  );

/** Holds the first write of such a name until there is a second. */
export function holdUntilBoth(repo: MemoryStorage, matters: (name: string) => boolean) {
  const put = repo.put.bind(repo);
  const waiting = [];
  repo.put = async (name, ...rest) => {
    if (matters(name)) await new Promise((go) => waiting.push(go) === 2 && waiting.map((each) => each()));
    return put(name, ...rest);
  };
}
