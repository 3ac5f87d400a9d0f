import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type IncomingMessage, request, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { cleanUpLater } from './cleanup.js';
import type { Bucket } from './servers/minio-server.js';
import { signed } from './servers/signature.js';

export type Fault =
  /** Cuts the connection before the store sees the request. */
  | 'reset'
  /** Neither reads the request nor answers. */
  | 'stall'
  /** The store acts, and the connection is cut in place of its reply. */
  | 'lose-reply'
  /** Sends half of the reply's body, then cuts the connection or falls silent. */
  | 'truncate'
  | 'stall-reply'
  /** Passes on half of the request's body, then cuts both connections. */
  | 'truncate-upload'
  /** Flips a bit of the request's body. */
  | 'corrupt'
  /** Answers at once in the store's place: with S3's XML for a `code`, else with `body`. */
  | { status: number; code?: string; body?: string; headers?: Record<string, string> }
  /** Acts as a store that does not know this request header. */
  | { ignoreHeader: string }
  /** Acts as a store that reads the request, or words the reply, in its own way. */
  | { editRequest?(request: SeenRequest): void; editReply?(reply: SeenReply): void }
  /** Moves both bodies at this rate. */
  | { bytesPerSecond: number };

export interface SeenRequest {
  method: string;
  url: string;
  headers: IncomingHttpHeaders;
}

export interface SeenReply {
  status: number;
  headers: IncomingHttpHeaders;
  body: Buffer;
}

export interface FaultProxy {
  /** The bucket's URL, through the proxy. */
  url: string;
  requests: SeenRequest[];
  connections: number;
  /** Chooses the fault for each request that `next` does not cover. */
  rule: (request: SeenRequest) => Fault | undefined;
  /** Gives the coming requests these faults, one each. */
  next(...faults: (Fault | undefined)[]): void;
  stop(): Promise<void>;
}

/** A loopback proxy in front of a plain-HTTP bucket, which fails as networks and other stores do. */
export async function startFaultProxy(bucket: Bucket): Promise<FaultProxy> {
  const queued: (Fault | undefined)[] = [];
  const server = createServer((incoming, outgoing) => {
    const seen = { method: incoming.method ?? '', url: incoming.url ?? '', headers: incoming.headers };
    proxy.requests.push(seen);
    const fault = queued.length > 0 ? queued.shift() : proxy.rule(seen);
    serve(bucket, incoming, outgoing, fault).catch(() => outgoing.destroy());
  });
  server.on('connection', () => proxy.connections++);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const proxy: FaultProxy = {
    url: bucket.url.replace(bucket.endpoint, `http://127.0.0.1:${(server.address() as AddressInfo).port}`),
    requests: [],
    connections: 0,
    rule: () => undefined,
    next: (...faults) => void queued.push(...faults),
    stop: () => new Promise((resolve) => server.close(() => resolve()).closeAllConnections()),
  };
  cleanUpLater(proxy.stop);
  return proxy;
}

/** A rule for a store that has moved some objects to an archive storage class. `classOf` is given whole keys. */
export function archiving(
  classOf: (key: string) => string | undefined,
  isRestored: (key: string) => boolean = () => false,
): FaultProxy['rule'] {
  const restoreStatus =
    '<RestoreStatus><IsRestoreInProgress>false</IsRestoreInProgress><RestoreExpiryDate>2099-01-01T00:00:00.000Z</RestoreExpiryDate></RestoreStatus>';
  return ({ method, url, headers }) => {
    if (method !== 'GET') return undefined;
    if (!url.includes('list-type=2')) {
      const key = url.replace(/^\/[^/]+\/|\?.*/g, '');
      const isOffline = /^(GLACIER|DEEP_ARCHIVE)$/.test(classOf(key) ?? '') && !isRestored(key);
      return isOffline ? { status: 403, code: 'InvalidObjectState' } : undefined;
    }
    const edit = (row: string, start: string, key: string): string => {
      if (!classOf(key)) return row;
      const status = headers['x-amz-optional-object-attributes'] && isRestored(key) ? restoreStatus : '';
      return `${start}<StorageClass>${classOf(key)}</StorageClass>${status}`;
    };
    return {
      editReply(reply) {
        const rows = /(<Key>(.*?)<\/Key>.*?)<StorageClass>\w+<\/StorageClass>/g;
        reply.body = Buffer.from(String(reply.body).replace(rows, edit));
      },
    };
  };
}

async function serve(
  bucket: Bucket,
  incoming: IncomingMessage,
  outgoing: ServerResponse,
  fault?: Fault,
): Promise<void> {
  if (fault === 'stall') return;
  if (fault === 'reset') return void incoming.socket.resetAndDestroy();
  const details = typeof fault === 'object' ? fault : undefined;
  if (details && 'status' in details) {
    const xml = details.code && `<Error><Code>${details.code}</Code><Message>injected</Message></Error>`;
    return void outgoing.writeHead(details.status, details.headers).end(xml ?? details.body);
  }
  const pace = async (bytes: number): Promise<void> => {
    if (details && 'bytesPerSecond' in details) await sleep((1000 * bytes) / details.bytesPerSecond);
  };
  const chunks: Buffer[] = [];
  incoming.on('data', (chunk: Buffer) => {
    chunks.push(chunk);
    incoming.pause();
    void pace(chunk.length).then(() => incoming.resume());
  });
  await once(incoming, 'end');
  const body = Buffer.concat(chunks);
  if (fault === 'corrupt') body.writeUInt8(body.readUInt8(0) ^ 1);

  const { method, url: path, headers } = forwarded(incoming, bucket, details);
  const upstream = request(bucket.endpoint, { method, path, headers, agent: false });
  upstream.on('error', () => {});
  if (fault === 'truncate-upload') {
    await new Promise((sent) => upstream.write(body.subarray(0, body.length / 2), sent));
    upstream.destroy();
    return void incoming.socket.resetAndDestroy();
  }
  upstream.end(body);
  const [reply] = (await once(upstream, 'response')) as [IncomingMessage];
  const { connection: _, ...replyHeaders } = reply.headers;
  const seen = { status: reply.statusCode ?? 502, headers: replyHeaders, body: await buffer(reply) };
  if (fault === 'lose-reply') return void incoming.socket.resetAndDestroy();

  if (details && 'editReply' in details) {
    details.editReply?.(seen);
    if (seen.status !== 204) seen.headers['content-length'] = String(seen.body.length);
    delete seen.headers['transfer-encoding'];
  }
  const replyBody = seen.body;
  outgoing.writeHead(seen.status, seen.headers);
  if (fault === 'truncate' || fault === 'stall-reply') {
    return void outgoing.write(
      replyBody.subarray(0, replyBody.length / 2),
      () => fault === 'truncate' && outgoing.destroy(),
    );
  }
  for (let at = 0; at < replyBody.length; at += 65_536) {
    outgoing.write(replyBody.subarray(at, at + 65_536));
    await pace(65_536);
  }
  outgoing.end();
}

/** The signature covers the query and the headers, so a request that is changed is signed again with the bucket's key. */
function forwarded(incoming: IncomingMessage, bucket: Bucket, fault: Exclude<Fault, string> | undefined): SeenRequest {
  const seen = { method: incoming.method ?? '', url: incoming.url ?? '', headers: { ...incoming.headers } };
  if (fault && 'ignoreHeader' in fault) delete seen.headers[fault.ignoreHeader];
  else if (fault && 'editRequest' in fault) fault.editRequest?.(seen);
  else return seen;
  return { ...seen, headers: signed(seen, 's3', bucket) };
}
