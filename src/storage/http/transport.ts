import http, { type ClientRequest, type IncomingMessage } from 'node:http';
import https from 'node:https';
import type { Socket } from 'node:net';
import { addon } from '../../common/addon.js';
import { hasCode } from '../../common/errors.js';
import type { DriverOptions } from '../driver.js';
import type { UploadPace } from '../rate-limit.js';
import { RETRY_POLICIES } from '../retry.js';
import { proxyRefusal, proxyUnreachable, type StoreHistory } from './failures.js';
import { bareHost } from './proxy.js';
import { type Route, type RouteOptions, routeTo } from './routes.js';

/** Node encrypts all of a write before it sends any. Slices keep that copy in the CPU's cache, and in malloc's heap. */
const SLICE_BYTES = 120 * 1024;
/** The resolver waits 5 s for a dead name server before it asks the next one. */
export const CONNECT_TIMEOUT_MS = 7_000;
/** Counting quiet checks, not elapsed time, keeps a paused process from blaming the network when it wakes. */
const CHECKS_PER_TIMEOUT = 4;

/**
 * Carries the requests of every store. The AWS SDK's own handler cannot tell a slow upload from a stalled one, and goes
 * on sending a body, whose buffer is by then reused, after an early refusal.
 */
export class HttpTransport {
  readonly #options: TransportOptions;
  readonly #routes = new Map<string, Route>();
  #isDestroyed = false;

  constructor(options: TransportOptions) {
    this.#options = options;
  }

  handle(
    request: HttpRequest,
    options?: { abortSignal?: unknown; pace?: UploadPace | undefined },
  ): Promise<{ response: HttpResponse }> {
    const abortSignal = options?.abortSignal instanceof AbortSignal ? options.abortSignal : undefined;
    return new Promise((resolve, reject) => {
      abortSignal?.throwIfAborted();
      if (this.#isDestroyed) throw new Error('the storage is closed');
      const route = this.#routeTo(request);
      const { forwarder } = route;
      const outgoing = open(request, route);
      let incoming: IncomingMessage | undefined;
      const fail = (error: Error): void => void (incoming ?? outgoing).destroy(error);
      const abort = (): void => {
        // A request that still waits for its tunnel would report nothing until then.
        if (!outgoing.socket) reject(new Error('aborted'));
        fail(new Error('aborted'));
      };
      abortSignal?.addEventListener('abort', abort);
      outgoing.once('close', () => abortSignal?.removeEventListener('abort', abort));
      outgoing.on('error', (error) => {
        // A server may close an idle connection just as it is used again. Every request of ours is safe to repeat.
        const wasStale = outgoing.reusedSocket && !incoming && hasCode(error, 'ECONNRESET', 'EPIPE');
        if (wasStale) resolve(this.handle(request, options));
        else reject(forwarder ? proxyUnreachable(forwarder, authorityOf(request), error) : error);
      });
      outgoing.once('response', (body) => {
        incoming = body;
        const { statusCode = 0 } = body;
        if (forwarder && isFromProxy(body)) {
          reject(proxyRefusal(forwarder, authorityOf(request), statusCode));
          return void outgoing.destroy();
        }
        // MinIO drops the connection after it has refused an upload, without saying that it will.
        if (request.body !== undefined && statusCode >= 300) outgoing.shouldKeepAlive = false;
        // Whoever reads the body learns of a failure; until then it must not be an uncaught one.
        body.on('error', () => {});
        body.once('end', () => outgoing.writableEnded || outgoing.destroy());
        const headers = body.headers as Record<string, string>;
        resolve({ response: { statusCode, headers, body } });
      });
      this.#limitWaits(outgoing, route.isSecure ? 'secureConnect' : 'connect', fail);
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
    for (const { agent } of this.#routes.values()) agent.destroy();
  }

  #routeTo(request: HttpRequest): Route {
    const origin = `${request.protocol}//${authorityOf(request)}`;
    const route = this.#routes.get(origin) ?? routeTo(request, this.#options);
    this.#routes.set(origin, route);
    return route;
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

interface TransportOptions extends RouteOptions {
  stallTimeoutMs(): number;
}

/** Until a store has answered, silence is more likely a wrong address, and is given no longer than a connection. */
export function storeTransport(options: DriverOptions, ca: string | undefined, history: StoreHistory): HttpTransport {
  const { connectTimeoutMs = CONNECT_TIMEOUT_MS, stallTimeoutMs = RETRY_POLICIES.default.stallTimeoutMs } = options;
  return new HttpTransport({
    ca,
    connectTimeoutMs,
    stallTimeoutMs: () => (history.hasAnswered ? stallTimeoutMs : Math.min(stallTimeoutMs, connectTimeoutMs)),
  });
}

/** The server of a URL, as a request names it. */
export function serverOf({ protocol, hostname, port }: URL): Pick<HttpRequest, 'protocol' | 'hostname' | 'port'> {
  return { protocol, hostname, ...(port && { port: Number(port) }) };
}

/** As the AWS SDK has it. */
export interface HttpRequest {
  readonly protocol: string;
  readonly hostname: string;
  readonly port?: number;
  readonly method: string;
  readonly path: string;
  readonly query?: Record<string, string | string[] | null>;
  readonly headers: Record<string, string>;
  readonly body?: string | Uint8Array;
}

interface HttpResponse {
  readonly statusCode: number;
  readonly headers: Record<string, string>;
  readonly body: IncomingMessage;
}

function open(request: HttpRequest, { agent, isSecure, forwarder }: Route): ClientRequest {
  const { hostname, port, method, query, headers } = request;
  const search = Object.entries(query ?? {}).map(
    ([key, value]) => `${escapeQuery(key)}=${escapeQuery(String(value ?? ''))}`,
  );
  const path = search.length > 0 ? `${request.path}?${search.join('&')}` : request.path;
  const send = isSecure ? https.request : http.request;
  if (!forwarder) return send({ agent, host: bareHost(hostname), port, method, path, headers });
  const host = port === undefined ? hostname : authorityOf(request);
  // A cache might remember that a segment was missing.
  const fresh = method === 'GET' && { 'cache-control': 'no-cache, no-store' };
  const all = { host, ...headers, ...fresh, ...forwarder.headers };
  return send({
    agent,
    host: forwarder.host,
    port: forwarder.port,
    method,
    path: `http://${host}${path}`,
    headers: all,
  });
}

function authorityOf({ protocol, hostname, port }: HttpRequest): string {
  return `${hostname}:${port ?? (protocol === 'https:' ? 443 : 80)}`;
}

/** Stores refuse in XML. */
function isFromProxy({ statusCode = 0, headers }: IncomingMessage): boolean {
  return statusCode === 407 || (statusCode >= 400 && /^text\/html/.test(headers['content-type'] ?? ''));
}

function sendBody(
  outgoing: ClientRequest,
  body: HttpRequest['body'],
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
