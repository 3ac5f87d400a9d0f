// As much of S3 as the commands use, over objects in memory. MinIO would take hours to be given a million of them.
import { once } from 'node:events';
import { createServer, type IncomingMessage, type OutgoingHttpHeaders } from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';

export interface BucketObject {
  readonly bytes: number;
  readonly modifiedAtMs: number;
  /** Its start. The rest is zeros. */
  read(): Buffer;
}

type Reply = readonly [status: number, body: Buffer | string, headers?: OutgoingHttpHeaders];

export class MadeUpBucket {
  requests = 0;
  readonly #objects = new Map<string, BucketObject>();
  #names: string[] = [];
  #isSorted = true;

  add(name: string, object: BucketObject): void {
    if (!this.#objects.has(name)) {
      if (this.#isSorted && this.requests > 0) this.#names.splice(this.#positionOf(name), 0, name);
      else this.#isSorted = this.#names.push(name) === 1;
    }
    this.#objects.set(name, object);
  }

  addData(name: string, data: Buffer, modifiedAtMs = Date.now()): void {
    this.add(name, { bytes: data.length, modifiedAtMs, read: () => data });
  }

  delete(name: string): void {
    if (this.#objects.delete(name)) this.#names.splice(this.#positionOf(name), 1);
  }

  async listen(): Promise<{ port: number; close(): void }> {
    const server = createServer({ keepAliveTimeout: 20_000 }, async (request, response) => {
      const [status, body, headers] = this.#answer(request, await buffer(request).catch(() => Buffer.alloc(0)));
      response.writeHead(status, { 'content-length': Buffer.byteLength(body), ...headers }).end(body);
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return { port: (server.address() as AddressInfo).port, close: () => server.close().closeAllConnections() };
  }

  #answer({ method, url = '', headers }: IncomingMessage, body: Buffer): Reply {
    if (!this.#isSorted) this.#names.sort();
    this.#isSorted = true;
    this.requests++;
    const { pathname, searchParams } = new URL(url, 'http://bucket');
    const name = decodeURIComponent(pathname).split('/').slice(2).join('/');
    if (searchParams.has('list-type')) return [200, this.#list(searchParams)];
    if (searchParams.has('versioning')) return [200, '<VersioningConfiguration/>'];
    if (method === 'GET') return this.#get(name, headers.range);
    if (method === 'PUT') {
      if (headers['if-none-match'] && this.#objects.has(name)) return refusal(412, 'PreconditionFailed');
      this.addData(name, body);
      return [200, '', { etag: '"0"', 'x-amz-checksum-crc32c': headers['x-amz-checksum-crc32c'] ?? '' }];
    }
    const deleted =
      method === 'DELETE' ? [name] : [...body.toString().matchAll(/<Key>(.*?)</g)].map(([, key = '']) => key);
    for (const key of deleted) this.delete(key);
    return method === 'DELETE' ? [204, ''] : [200, '<DeleteResult/>'];
  }

  #get(name: string, range = ''): Reply {
    const object = this.#objects.get(name);
    if (!object) return refusal(404, 'NoSuchKey');
    const [, first = 0, asked = object.bytes] = /(\d+)-(\d+)/.exec(range)?.map(Number) ?? [];
    if (range && first >= object.bytes) return refusal(416, 'InvalidRange');
    const last = Math.min(asked, object.bytes - 1);
    const data = Buffer.concat([object.read().subarray(first)], last + 1 - first);
    return range ? [206, data, { 'content-range': `bytes ${first}-${last}/${object.bytes}` }] : [200, data];
  }

  #list(query: URLSearchParams): string {
    const [prefix, after] = [query.get('prefix') ?? '', query.get('start-after')];
    const entries: string[] = [];
    let at = this.#positionOf(query.get('continuation-token') ?? (after && after >= prefix ? `${after}\0` : prefix));
    const next = (): string | undefined => (this.#names[at]?.startsWith(prefix) ? this.#names[at] : undefined);
    for (let name = next(); name && entries.length < Number(query.get('max-keys') ?? 1000); name = next()) {
      const folderEnd = query.has('delimiter') ? name.indexOf('/', prefix.length) : -1;
      if (folderEnd >= 0) {
        entries.push(`<CommonPrefixes><Prefix>${name.slice(0, folderEnd)}/</Prefix></CommonPrefixes>`);
        at = this.#positionOf(`${name.slice(0, folderEnd)}0`);
      } else {
        const { bytes, modifiedAtMs } = this.#objects.get(name) as BucketObject;
        entries.push(
          `<Contents><Key>${name}</Key><LastModified>${new Date(modifiedAtMs).toISOString()}</LastModified>` +
            `<ETag>&quot;${'0'.repeat(32)}&quot;</ETag><Size>${bytes}</Size><StorageClass>STANDARD</StorageClass></Contents>`,
        );
        at++;
      }
    }
    const token = next() ? `<NextContinuationToken>${next()}</NextContinuationToken>` : '';
    return `<ListBucketResult><IsTruncated>${token !== ''}</IsTruncated>${token}${entries.join('')}</ListBucketResult>`;
  }

  /** Of the first name that is not before this one. */
  #positionOf(name: string): number {
    let [low, high] = [0, this.#names.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.#names[middle] as string) < name) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

function refusal(status: number, code: string): Reply {
  return [status, `<Error><Code>${code}</Code></Error>`];
}
