import { setImmediate as turn } from 'node:timers/promises';
import type { Storage } from '../../src/storage/storage.js';

/**
 * Calls `act` when a push begins to store this many packs of pages, and has heard of every span that its workers
 * finished before. Returns the function that undoes it.
 */
export function atPack(storage: Storage, packs: number, act: () => void): () => void {
  const { put } = storage;
  let count = 0;
  storage.put = async (name, ...rest) => {
    if (name.startsWith('data/') && ++count === packs) {
      // Packs and results come through different ports. Node reads one for as long as it has messages, so a store
      // that answers at once can get several packs ahead. The second turn of the event loop is a whole one.
      await turn();
      await turn();
      act();
    }
    return put.call(storage, name, ...rest);
  };
  return () => {
    storage.put = put;
  };
}
