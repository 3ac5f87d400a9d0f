import { EventEmitter } from 'node:events';
import type { ClientRequest } from 'node:http';
import https from 'node:https';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { noteArrival } from '../activity.js';
import { proxyRefusal, proxyUnreachable } from './failures.js';
import type { HttpProxy } from './proxy.js';

/**
 * Keeps TLS connections through a proxy. The library opens only the tunnel: as an agent, it would pass the proxy's
 * refusal off as the store's reply, and could not be made to give up on a proxy that is silent.
 */
export class TunnelAgent extends https.Agent {
  readonly #proxy: HttpProxy;
  readonly #timeoutMs: number;
  readonly #opening = new Set<AbortController>();

  constructor(proxy: HttpProxy, timeoutMs: number, options: https.AgentOptions) {
    super(options);
    this.#proxy = proxy;
    this.#timeoutMs = timeoutMs;
  }

  override createConnection(
    options: https.RequestOptions,
    created?: (error: Error | null, socket: Duplex) => void,
  ): undefined {
    this.#open(String(options.host), Number(options.port))
      .then((socket) => super.createConnection(Object.assign({ socket }, options))?.on('data', noteArrival))
      .then(
        (secure) => created?.(null, secure as Duplex),
        (error: Error) => created?.(error, undefined as never),
      );
  }

  override destroy(): void {
    for (const opening of this.#opening) opening.abort(new Error('the storage is closed'));
    super.destroy();
  }

  async #open(host: string, port: number): Promise<Socket> {
    const proxy = this.#proxy;
    const opening = new AbortController();
    const { signal } = opening;
    const timer = setTimeout(
      () => opening.abort(new Error(`no tunnel for ${this.#timeoutMs / 1000} s`)),
      this.#timeoutMs,
    );
    this.#opening.add(opening);
    try {
      const { HttpsProxyAgent } = await import('https-proxy-agent');
      let status = 0;
      const events = new EventEmitter().once('proxyConnect', ({ statusCode }) => {
        status = statusCode;
      });
      const socket = await new HttpsProxyAgent(proxy.url, { headers: proxy.headers, signal }).connect(
        events as ClientRequest,
        { host, port, secureEndpoint: false },
      );
      if (status === 200) return socket;
      socket.destroy();
      throw proxyRefusal(proxy, `${host}:${port}`, status);
    } catch (error) {
      throw proxyUnreachable(proxy, `${host}:${port}`, signal.aborted ? signal.reason : error);
    } finally {
      clearTimeout(timer);
      this.#opening.delete(opening);
    }
  }
}
