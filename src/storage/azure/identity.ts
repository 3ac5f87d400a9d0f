import type { HttpClient } from '@azure/core-rest-pipeline';
import type { AccessToken, TokenCredential } from '@azure/identity';
import { messageOf } from '../../common/errors.js';
import { receiveText } from '../http/downloads.js';
import { CONNECT_TIMEOUT_MS, HttpTransport, serverOf } from '../http/transport.js';
import { TokenFailure } from './errors.js';
import { loadIdentityPackages } from './packages/load.js';
import type { Identity } from './settings.js';

const SCOPE = 'https://storage.azure.com/.default';
/** Microsoft's packages keep a token until five minutes before its end. */
const RENEW_BEFORE_MS = 4 * 60_000;
/** A token this close to its end is not sent, and a renewal that failed is not repeated sooner. */
const MARGIN_MS = 30_000;
/** The host's own service connects at once, or this is no host of Azure's. */
const HOST_CONNECT_TIMEOUT_MS = 2_000;
const REPLY_TIMEOUT_MS = 15_000;

/** Carries the requests of Microsoft's packages, and keeps how the last one ended, which their errors leave out. */
class TokenClient implements HttpClient {
  outcome: TokenFailure['outcome'] = {};
  readonly #options: { readonly ca?: string | undefined; readonly isOnHost: boolean };

  constructor(options: { readonly ca?: string | undefined; readonly isOnHost: boolean }) {
    this.#options = options;
  }

  readonly sendRequest: HttpClient['sendRequest'] = async (request) => {
    const { ca, isOnHost } = this.#options;
    const transport = new HttpTransport({
      ca,
      isDirect: isOnHost,
      connectTimeoutMs: isOnHost ? HOST_CONNECT_TIMEOUT_MS : CONNECT_TIMEOUT_MS,
      stallTimeoutMs: () => REPLY_TIMEOUT_MS,
    });
    try {
      const url = new URL(request.url);
      const { 'accept-encoding': _, ...headers } = request.headers.toJSON();
      const { response } = await transport.handle({
        ...serverOf(url),
        method: request.method,
        path: url.pathname + url.search,
        headers,
        ...(typeof request.body === 'string' && { body: request.body }),
      });
      const { statusCode: status } = response;
      const bodyAsText = await receiveText(response.body);
      this.outcome = { status, body: status === 200 ? '' : bodyAsText };
      return { request, status, headers: loadIdentityPackages().createHttpHeaders(response.headers), bodyAsText };
    } catch (error) {
      this.outcome = { error };
      throw error;
    } finally {
      transport.destroy();
    }
  };
}

/** Microsoft's packages keep the first client that they are given for a managed identity. */
const HOST_CLIENT = new TokenClient({ isOnHost: true });

/** The bearer token of an identity, renewed before it ends. */
export class Tokens {
  readonly #identity: Identity;
  readonly #client: TokenClient;
  #credential: TokenCredential | undefined;
  #held: AccessToken | undefined;
  #renewAtMs = 0;
  #renewal: Promise<AccessToken> | undefined;

  constructor(identity: Identity, ca: string | undefined) {
    this.#identity = identity;
    this.#client = identity.kind === 'managed' ? HOST_CLIENT : new TokenClient({ ca, isOnHost: false });
  }

  /** Rejects with a `TokenFailure`. While the old token is good, nothing waits for the next or fails for want of it. */
  async current(): Promise<string> {
    const held = this.#held;
    if (!held || Date.now() > held.expiresOnTimestamp - MARGIN_MS) return (await this.#renew()).token;
    if (Date.now() > this.#renewAtMs) this.#renew().catch(() => {});
    return held.token;
  }

  /** The store has refused this one. */
  forget(token: string): void {
    if (this.#held?.token === token) this.#held = this.#credential = undefined;
  }

  #renew(): Promise<AccessToken> {
    this.#renewal ??= this.#request().finally(() => {
      this.#renewal = undefined;
      this.#renewAtMs = Math.max((this.#held?.expiresOnTimestamp ?? 0) - RENEW_BEFORE_MS, Date.now() + MARGIN_MS);
    });
    return this.#renewal;
  }

  async #request(): Promise<AccessToken> {
    this.#client.outcome = {};
    try {
      this.#credential ??= credentialOf(this.#identity, this.#client);
      const token = await this.#credential.getToken(SCOPE);
      if (token === null) throw new Error('the reply holds no token');
      this.#held = token;
      return token;
    } catch (error) {
      throw new TokenFailure(messageOf(error), this.#client.outcome);
    }
  }
}

function credentialOf(identity: Identity, httpClient: HttpClient): TokenCredential {
  const packages = loadIdentityPackages();
  // Their own choice of a proxy is never used, and this keeps them from failing on a value that curl would take.
  const proxyOptions = { host: 'http://unused.invalid', port: 0 };
  const options = { httpClient, proxyOptions, retryOptions: { maxRetries: 0 } };
  if (identity.kind === 'managed') {
    return new packages.ManagedIdentityCredential({
      ...options,
      ...(identity.clientId && { clientId: identity.clientId }),
    });
  }
  const { kind, tenantId, clientId, value } = identity;
  // To check the authority, they would ask the public cloud's, even from another cloud.
  const entra = { ...options, disableInstanceDiscovery: true };
  if (kind === 'client secret') return new packages.ClientSecretCredential(tenantId, clientId, value, entra);
  if (kind === 'federated token')
    return new packages.WorkloadIdentityCredential({ ...entra, tenantId, clientId, tokenFilePath: value });
  const certificatePassword = process.env.AZURE_CLIENT_CERTIFICATE_PASSWORD;
  const certificate = { certificatePath: value, ...(certificatePassword && { certificatePassword }) };
  return new packages.ClientCertificateCredential(tenantId, clientId, certificate, entra);
}
