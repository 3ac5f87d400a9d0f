// node examples/custom-storage.js DIR TARGET
// Backs DIR up into a back end of its own and restores it to TARGET. A real one resolves `put` only once it is durable.
import { BackupError, push, restore } from 'direct-backup';

/** @implements {import('direct-backup').Storage} */
class MapStorage {
  url = 'map://example';
  #objects = new Map();

  async prepare() {}

  async put(name, data, { exclusive, signal } = {}) {
    signal?.throwIfAborted();
    if (exclusive && this.#objects.get(name)?.data.equals(data) === false) {
      throw new BackupError('OBJECT_EXISTS', `${name} holds other bytes`, { hint: 'another writer came first' });
    }
    // A copy, because the caller reuses `data`.
    this.#objects.set(name, { data: Buffer.from(data), modifiedAt: new Date() });
  }

  async get(name, { maxBytes, signal }) {
    const data = this.#find(name, signal);
    if (data.length > maxBytes) throw damaged(`${name} is too large`);
    return Buffer.from(data);
  }

  async readInto(name, offset, target, { signal } = {}) {
    const data = this.#find(name, signal);
    if (offset + target.length > data.length) throw damaged(`${name} ends too soon`);
    data.copy(target, 0, offset, offset + target.length);
  }

  async *list(prefix, { signal } = {}) {
    for (const [name, { data, modifiedAt }] of this.#objects) {
      signal?.throwIfAborted();
      if (name.startsWith(prefix)) yield { name, bytes: data.length, modifiedAt };
    }
  }

  async delete(names, { signal } = {}) {
    signal?.throwIfAborted();
    for (const name of names) this.#objects.delete(name);
  }

  async close() {}

  #find(name, signal) {
    signal?.throwIfAborted();
    const object = this.#objects.get(name);
    if (!object) throw new BackupError('OBJECT_NOT_FOUND', `${name} is not there`, { hint: 'run verify' });
    return object.data;
  }
}

function damaged(message) {
  return new BackupError('OBJECT_DAMAGED', message, { hint: 'restore another backup' });
}

const [dir, target] = process.argv.slice(2);
const storage = new MapStorage();
try {
  const { id } = await push({ dir, repos: [storage] });
  await restore({ dir: target, repo: storage, backup: id });
} finally {
  await storage.close();
}
