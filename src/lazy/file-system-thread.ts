// The thread that answers the kernel. It fetches and decodes nothing itself, so a page that is there never waits for one that is not.
import { renameSync } from 'node:fs';
import { parentPort, workerData } from 'node:worker_threads';
import { bytesBeneath } from '../fuse/beneath.js';
import { Overlay } from '../fuse/overlay.js';
import { serveDevice } from '../fuse/session.js';
import { LazyBacking } from './lazy-backing.js';
import type { FileSystemSetup, FromFileSystem, ToFileSystem } from './messages.js';
import { PageCache } from './page-cache.js';
import { PageMap } from './page-map.js';
import type { FetchResult } from './task.js';

const { map, files, covered, appearance, cacheBytes, likelyDatabases } = workerData as FileSystemSetup;
const send = (message: FromFileSystem): void => parentPort?.postMessage(message);
const waiting = new Map<number, (result: FetchResult) => void>();
let nextId = 0;

const cache = new PageCache({
  map: new PageMap(map),
  files,
  covered,
  bytesMax: cacheBytes,
  fetch: (ranges, purpose) =>
    new Promise((resolve) => {
      waiting.set(nextId, resolve);
      send({ type: 'fetch', id: nextId++, ranges, purpose });
    }),
});
const backing = new LazyBacking(cache, files, covered, appearance);
for (const directory of likelyDatabases) backing.fetchCatalogs(directory);

parentPort?.on('message', (message: ToFileSystem) => {
  if (message.type === 'fetched') {
    waiting.get(message.id)?.(message.result);
    waiting.delete(message.id);
  } else if (message.type === 'serve') {
    const onUnmounted = (): void => send({ type: 'unmounted', point: message.covered.point });
    serveDevice(message.device, new Overlay(message.covered, backing), onUnmounted);
  } else {
    for (const [shown, stored] of backing.aliases)
      renameSync(bytesBeneath(covered, stored), bytesBeneath(covered, shown));
    backing.aliases.clear();
    send({ type: 'revealed' });
  }
});
