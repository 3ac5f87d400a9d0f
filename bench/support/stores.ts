import { type Bucket, connectToMinio, createBucket, startMinio } from '../../test/support/servers/minio-server.js';
import { makeOwnedScratch } from '../../test/support/servers/scratch.js';
import { type Distance, putAtDistance } from './distance.js';
import { filesUnder, totalBytes } from './files.js';

/** An empty place for one backup. */
export interface Store {
  /** A path or an s3:// URL. */
  url: string;
  bucket?: Bucket;
  /** The directories whose page cache counts against the tool. An object store's would be on another host. */
  localDirs: string[];
  storedBytes(): Promise<number>;
  close(): Promise<void>;
}

export const STORES = { directory: openDirectory, s3: openMinio, distant: openDistantMinio };

export type StoreName = keyof typeof STORES;

async function openDirectory(scratch: string): Promise<Store> {
  const dir = await makeOwnedScratch('repository', scratch);
  return {
    url: dir,
    localDirs: [dir],
    storedBytes: async () => totalBytes(await filesUnder(dir)),
    close: async () => {},
  };
}

async function openMinio(scratch: string): Promise<Store> {
  const minio = await startMinio({ scratch, tls: true });
  const bucket = await createBucket(minio.address);
  return { url: bucket.url, bucket, localDirs: [], storedBytes: () => bytesInBucket(bucket), close: minio.stop };
}

async function openDistantMinio(scratch: string): Promise<Store> {
  const near = await openMinio(scratch);
  const far = await seenFromAfar(near);
  return { ...far, close: () => far.close().then(near.close) };
}

/** Another way to the same bucket. Closing it leaves `store` open. */
export async function seenFromAfar(store: Store): Promise<Store & { distance: Distance }> {
  const near = store.bucket as Bucket;
  const { protocol, port } = new URL(near.endpoint);
  const distance = await putAtDistance(Number(port));
  const endpoint = `${protocol}//127.0.0.1:${distance.port}`;
  const url = near.url.replace(near.endpoint, endpoint);
  return { ...store, url, bucket: { ...near, endpoint, url }, distance, close: async () => distance.close() };
}

async function bytesInBucket(bucket: Bucket): Promise<number> {
  const { paginateListObjectsV2 } = await import('@aws-sdk/client-s3');
  const client = await connectToMinio(bucket);
  let bytes = 0;
  for await (const page of paginateListObjectsV2({ client }, { Bucket: bucket.bucket })) {
    for (const object of page.Contents ?? []) bytes += object.Size ?? 0;
  }
  client.destroy();
  return bytes;
}
