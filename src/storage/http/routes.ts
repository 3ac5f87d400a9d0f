import http from 'node:http';
import https from 'node:https';
import { isIP, type Socket } from 'node:net';
import { createSecureContext, DEFAULT_CIPHERS } from 'node:tls';
import { noteArrival } from '../activity.js';
import { type HttpProxy, proxyFor, type Target } from './proxy.js';
import { TunnelAgent } from './tunnel.js';

/** S3 closes a connection after about 20 idle seconds, and a request sent just then is lost. */
const IDLE_TIMEOUT_MS = 15_000;
/** Node gives up on each address of a name but the last after 250 ms, which is less than a round trip to a far store. */
const ADDRESS_TIMEOUT_MS = 1_500;
/** Node prefers AES-256, which has 14 rounds to AES-128's 10. */
const CIPHERS = `TLS_AES_128_GCM_SHA256:ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES128-GCM-SHA256:${DEFAULT_CIPHERS}`;
// Left alone, Node allocates every downloaded byte twice and frees it at some later collection. The page faults and
// the collections then add about half to the CPU time of a download.
const READ_BUFFER_BYTES = 256 * 1024;

/** The way to one server, with its pool of connections. */
export interface Route {
  readonly agent: http.Agent;
  /** Whether the pool's connections have TLS. */
  readonly isSecure: boolean;
  /** The proxy that takes each request and sends it on, as one does with plain HTTP. */
  readonly forwarder: HttpProxy | null;
}

export interface RouteOptions {
  /** The authorities to trust for the server, in place of Node's own. As in curl, they are not for a proxy. */
  readonly ca: string | undefined;
  readonly connectTimeoutMs: number;
  /** For a service on this host, which no proxy may see. */
  readonly isDirect?: boolean;
}

export function routeTo(target: Target, { ca, connectTimeoutMs, isDirect }: RouteOptions): Route {
  const proxy = isDirect ? null : proxyFor(target);
  const pooling = { keepAlive: true, timeout: IDLE_TIMEOUT_MS, autoSelectFamilyAttemptTimeout: ADDRESS_TIMEOUT_MS };
  if (target.protocol !== 'https:') {
    // Node would take the name to check from the Host header, which is the store's.
    const agent = proxy?.isSecure
      ? new https.Agent({ ...pooling, servername: isIP(proxy.host) ? '' : proxy.host })
      : new http.Agent(pooling);
    return { agent: withReusedReadBuffer(agent), isSecure: proxy?.isSecure ?? false, forwarder: proxy };
  }
  const secure = { ...pooling, secureContext: createSecureContext({ ca, ciphers: CIPHERS }) };
  const agent = proxy
    ? new TunnelAgent(proxy, connectTimeoutMs, secure)
    : withReusedReadBuffer(new https.Agent(secure));
  return { agent, isSecure: true, forwarder: null };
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
