import http, { type ClientRequest, type IncomingMessage } from 'node:http';
import https from 'node:https';
import type { Socket } from 'node:net';
import { createSecureContext, DEFAULT_CIPHERS } from 'node:tls';
import { addon } from '../../common/addon.js';
import { hasCode } from '../../common/errors.js';
import { noteArrival } from '../activity.js';
import type { UploadPace } from '../rate-limit.js';

/** Node encrypts all of a write before it sends any. Slices keep that copy in the CPU's cache, and in malloc's heap. */
const SLICE_BYTES = 120 * 1024;
/** S3 closes a connection after about 20 idle seconds, and a request sent just then is lost. */
const IDLE_TIMEOUT_MS = 15_000;
/** Node gives up on each address of a name but the last after 250 ms, which is less than a round trip to a far store. */
const ADDRESS_TIMEOUT_MS = 1_500;
/** Node prefers AES-256, which has 14 rounds to AES-128's 10. */
const CIPHERS = `TLS_AES_128_GCM_SHA256:ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES128-GCM-SHA256:${DEFAULT_CIPHERS}`;
/** Counting quiet checks, not elapsed time, keeps a paused process from blaming the network when it wakes. */
const CHECKS_PER_TIMEOUT = 4;
// Left alone, Node allocates every downloaded byte twice and frees it at some later collection. The page faults and
// the collections then add about half to the CPU time of a download.
const READ_BUFFER_BYTES = 256 * 1024;

/**
 * Carries the SDK's requests. The SDK's own handler cannot tell a slow upload from a stalled one, and goes on sending
 * a body, whose buffer is by then reused, after an early refusal.
 */
export class HttpTransport {
  readonly #options: TransportOptions;
  #plain: http.Agent | undefined;
  #secure: https.Agent | undefined;
  #isDestroyed = false;

  constructor(options: TransportOptions) {
    this.#options = options;
  }

  handle(
    request: SdkRequest,
    options?: { abortSignal?: unknown; pace?: UploadPace | undefined },
  ): Promise<{ response: SdkResponse }> {
    const abortSignal = options?.abortSignal instanceof AbortSignal ? options.abortSignal : undefined;
    return new Promise((resolve, reject) => {
      abortSignal?.throwIfAborted();
      if (this.#isDestroyed) throw new Error('the storage is closed');
      const outgoing = this.#open(request);
      let incoming: IncomingMessage | undefined;
      const fail = (error: Error): void => void (incoming ?? outgoing).destroy(error);
      const abort = (): void => fail(new Error('aborted'));
      abortSignal?.addEventListener('abort', abort);
      outgoing.once('close', () => abortSignal?.removeEventListener('abort', abort));
      outgoing.on('error', (error) => {
        // A server may close an idle connection just as it is used again. Every request of ours is safe to repeat.
        const wasStale = outgoing.reusedSocket && !incoming && hasCode(error, 'ECONNRESET', 'EPIPE');
        if (wasStale) resolve(this.handle(request, options));
        else reject(error);
      });
      outgoing.once('response', (body) => {
        incoming = body;
        // MinIO drops the connection after it has refused an upload, without saying that it will.
        if (request.body !== undefined && body.statusCode !== 200) outgoing.shouldKeepAlive = false;
        // Whoever reads the body learns of a failure; until then it must not be an uncaught one.
        body.on('error', () => {});
        body.once('end', () => outgoing.writableEnded || outgoing.destroy());
        const headers = body.headers as Record<string, string>;
        resolve({ response: { statusCode: body.statusCode ?? 0, headers, body } });
      });
      this.#limitWaits(outgoing, request.protocol === 'https:' ? 'secureConnect' : 'connect', fail);
      sendBody(outgoing, request.body, options?.pace, () => incoming !== undefined);
    });
  }

  /** With `httpHandlerConfigs`, how the SDK offers a handler its own defaults. None of them applies here. */
  updateHttpClientConfig(): void {}

  httpHandlerConfigs(): Record<string, never> {
    return {};
  }

  destroy(): void {
    this.#isDestroyed = true;
    this.#plain?.destroy();
    this.#secure?.destroy();
  }

  #open({ protocol, hostname, port, method, path, query, headers }: SdkRequest): ClientRequest {
    const search = Object.entries(query ?? {}).map(
      ([key, value]) => `${escapeQuery(key)}=${escapeQuery(String(value ?? ''))}`,
    );
    const host = hostname.replace(/^\[(.*)\]$/, '$1');
    const options = { host, port, method, headers, path: search.length > 0 ? `${path}?${search.join('&')}` : path };
    const pooling = { keepAlive: true, timeout: IDLE_TIMEOUT_MS, autoSelectFamilyAttemptTimeout: ADDRESS_TIMEOUT_MS };
    if (protocol !== 'https:') {
      this.#plain ??= withReusedReadBuffer(new http.Agent(pooling));
      return http.request({ ...options, agent: this.#plain });
    }
    this.#secure ??= withReusedReadBuffer(
      new https.Agent({ ...pooling, secureContext: createSecureContext({ ca: this.#options.ca, ciphers: CIPHERS }) }),
    );
    return https.request({ ...options, agent: this.#secure });
  }

  #limitWaits(outgoing: ClientRequest, connected: string, fail: (error: Error) => void): void {
    const timeOut = (what: string, timeoutMs: number): void =>
      fail(Object.assign(new Error(`${what} for ${timeoutMs / 1000} s`), { code: 'ETIMEDOUT' }));
    const { connectTimeoutMs } = this.#options;
    const connecting = setTimeout(timeOut, connectTimeoutMs, 'no connection', connectTimeoutMs);
    outgoing.once('close', () => clearTimeout(connecting));
    outgoing.once('socket', (socket) => {
      const watch = (): void => {
        clearTimeout(connecting);
        const timeoutMs = this.#options.stallTimeoutMs();
        const stop = watchForStall(socket, timeoutMs, () => timeOut('nothing moved', timeoutMs));
        outgoing.once('close', stop);
      };
      if (outgoing.reusedSocket) watch();
      else socket.once(connected, watch);
    });
  }
}

interface TransportOptions {
  readonly ca: string | undefined;
  readonly connectTimeoutMs: number;
  stallTimeoutMs(): number;
}

export interface SdkRequest {
  readonly protocol: string;
  readonly hostname: string;
  readonly port?: number;
  readonly method: string;
  readonly path: string;
  readonly query?: Record<string, string | string[] | null>;
  readonly headers: Record<string, string>;
  readonly body?: string | Uint8Array;
}

interface SdkResponse {
  readonly statusCode: number;
  readonly headers: Record<string, string>;
  readonly body: IncomingMessage;
}

function sendBody(
  outgoing: ClientRequest,
  body: SdkRequest['body'],
  pace: UploadPace | undefined,
  isAnswered: () => boolean,
): void {
  if (!(body instanceof Uint8Array)) return void outgoing.end(body);
  const sliceBytes = Math.min(SLICE_BYTES, pace?.sliceBytes ?? SLICE_BYTES);
  const sendFrom = (at: number): void => {
    if (!pace) return void sendSlice(at);
    pace.admit(Math.min(sliceBytes, body.length - at)).then(
      () => sendSlice(at),
      (error: Error) => outgoing.destroy(error),
    );
  };
  const sendSlice = (at: number): void => {
    if (outgoing.destroyed || isAnswered()) return;
    const end = at + sliceBytes;
    const slice = body.subarray(at, end);
    const onSent = (error?: Error | null): void => {
      if (error) return;
      // A write that the kernel takes at once calls back without a turn of the event loop, where a refusal may wait.
      if (end < body.length) setImmediate(sendFrom, end);
    };
    if (end >= body.length) outgoing.end(slice, onSent);
    else outgoing.write(slice, onSent);
  };
  sendFrom(0);
}

/** As Signature Version 4 escapes, which is stricter than `encodeURIComponent`. */
function escapeQuery(text: string): string {
  return encodeURIComponent(text).replace(/[!'()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`);
}

/** Calls `onStall` once no byte has moved on the socket for `timeoutMs`. Returns the function that ends the watch. */
function watchForStall(socket: Socket, timeoutMs: number, onStall: () => void): () => void {
  let quietChecks = 0;
  let lastBytes = socket.bytesRead + socket.bytesWritten;
  let lastQueue: number | undefined;

  function check(): void {
    const bytes = socket.bytesRead + socket.bytesWritten;
    const queue = bytes === lastBytes ? sendQueueOf(socket) : undefined;
    const isDraining = lastQueue !== undefined && queue !== undefined && queue !== lastQueue;
    quietChecks = bytes !== lastBytes || isDraining ? 0 : quietChecks + 1;
    [lastBytes, lastQueue] = [bytes, queue];
    if (quietChecks >= CHECKS_PER_TIMEOUT) onStall();
    else timer.refresh();
  }

  const timer = setTimeout(check, timeoutMs / CHECKS_PER_TIMEOUT);
  return () => clearTimeout(timer);
}

/** The kernel takes megabytes of an upload at once. On a slow link, only its own count shows them leaving. */
function sendQueueOf(socket: Socket): number | undefined {
  // Node has no public way to a socket's descriptor.
  const fd = (socket as { _handle?: { fd: number } | null })._handle?.fd ?? -1;
  try {
    const bytes = addon<{ sendQueueBytes(fd: number): number }>().sendQueueBytes(fd);
    return bytes < 0 ? undefined : bytes;
  } catch {
    // As for a socket that has just closed. From a timer, an error would end the process.
    return undefined;
  }
}

/**
 * Makes an agent's sockets read into one buffer. TLS hands over 16 KiB at a time, and each trip through the HTTP parser
 * and its streams costs more than decrypting that much, so what arrives in one turn of the event loop goes together.
 */
function withReusedReadBuffer<Pool extends http.Agent>(agent: Pool): Pool {
  // Two allocations would lie a few bytes apart within their pages, and some AMD CPUs then copy five times as slowly.
  const both = Buffer.allocUnsafeSlow(2 * READ_BUFFER_BYTES);
  const buffer = both.subarray(0, READ_BUFFER_BYTES);
  const batch = both.subarray(READ_BUFFER_BYTES);
  let batchBytes = 0;
  let batchOwner: Socket | undefined;
  // The parser copies what it keeps, so the batch is free again afterwards.
  const deliver = (): void => {
    const data = batch.subarray(0, batchBytes);
    batchBytes = 0;
    if (data.length === 0) return;
    noteArrival();
    batchOwner?.emit('data', data);
  };

  const connect = agent.createConnection.bind(agent);
  agent.createConnection = (options, created): Socket => {
    const callback = (bytes: number): void => {
      if (batchOwner !== socket || batchBytes + bytes > batch.length) deliver();
      if (batchBytes === 0) setImmediate(deliver);
      batchOwner = socket;
      batchBytes += buffer.copy(batch, batchBytes, 0, bytes);
    };
    const socket = connect(Object.assign({ onread: { buffer, callback } }, options), created) as Socket;
    for (const ending of ['end', 'error', 'close']) socket.prependListener(ending, deliver);
    return socket;
  };
  return agent;
}
