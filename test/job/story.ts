import { push } from '../../src/index.js';
import { MemoryStorage } from '../support/memory-storage.js';

/** A push that has its turn, and stands still at its first write until `finish`. */
export async function heldPush(dir: string) {
  const repo = new MemoryStorage();
  const put = repo.put.bind(repo);
  const [arrived, released] = [latch(), latch()];
  repo.put = async (...args) => {
    arrived.open();
    await released.opened;
    return put(...args);
  };
  const pushing = push({ dir, repos: [repo], readers: 1 });
  await Promise.race([arrived.opened, pushing]);
  return {
    finish() {
      released.open();
      return pushing;
    },
  };
}

export function latch<Value = void>() {
  let open: (value: Value) => void;
  const opened = new Promise<Value>((resolve) => {
    open = resolve;
  });
  return { open, opened };
}
