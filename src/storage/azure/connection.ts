import type { IncomingMessage } from 'node:http';
import type { HttpMethods, PipelinePolicy, PipelineResponse } from '@azure/core-rest-pipeline';
import { untilAborted } from '../../common/async.js';
import type { BackupError } from '../../common/errors.js';
import type { DriverOptions } from '../driver.js';
import { receiveText } from '../http/downloads.js';
import type { StoreHistory } from '../http/failures.js';
import { type HttpTransport, serverOf, storeTransport } from '../http/transport.js';
import type { UploadPace } from '../rate-limit.js';
import { AzureRefusal, BadReply, explainAzureError, TokenFailure } from './errors.js';
import { Tokens } from './identity.js';
import { loadStoragePackages } from './packages/load.js';
import type { AzureSettings } from './settings.js';
import type { AzureLocation } from './url.js';

/** Of the REST API. It has the Cold tier, and marks the directories of a hierarchical namespace in a listing. */
const API_VERSION = '2023-11-03';

interface AzureRequest {
  readonly method: HttpMethods;
  /** The account, the container, or a blob by its name below the prefix. */
  readonly to: 'account' | 'container' | { readonly blob: string };
  readonly query?: Readonly<Record<string, string>>;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: Uint8Array;
  readonly signal: AbortSignal | undefined;
  readonly pace?: UploadPace | undefined;
}

/**
 * Signs requests with Microsoft's packages and tries each once. Their blob client is not used: it cannot tell a slow
 * upload from a stalled one or keep to a cap.
 */
export class AzureConnection implements StoreHistory {
  readonly url: string;
  readonly prefix: string;
  readonly credential: AzureSettings['credential'];
  hasAnswered: boolean;
  hasSucceeded: boolean;
  /** A reply has shown that the account keeps versions, or deleted blobs. */
  keepsDeleted = false;
  readonly #packages = loadStoragePackages();
  readonly #endpoint: string;
  readonly #container: string;
  readonly #transport: HttpTransport;
  readonly #signer: PipelinePolicy | undefined;
  readonly #tokens: Tokens | undefined;
  /** The last request for a token reached its service, which answered with an error. */
  #wasTurnedAway = false;

  constructor(location: AzureLocation, settings: AzureSettings, options: DriverOptions) {
    const { credential, account = '', ca } = settings;
    this.url = settings.url;
    this.prefix = location.prefix;
    this.credential = credential;
    this.hasAnswered = this.hasSucceeded = options.reached ?? false;
    this.#endpoint = settings.endpoint;
    this.#container = location.bucket;
    this.#transport = storeTransport(options, ca, this);
    if (credential.kind === 'key')
      this.#signer = this.#packages.storageSharedKeyCredentialPolicy({
        accountName: account,
        accountKey: credential.key,
      });
    else if (credential.kind !== 'sas') this.#tokens = new Tokens(credential, ca);
  }

  /** Whether a failure now is an outage of something that is there, and not a sign of a wrong address. */
  get isInContact(): boolean {
    return this.hasAnswered || this.#wasTurnedAway;
  }

  /** The reply, whose body the caller must read or destroy. Rejects with an `AzureRefusal` unless it is a success. */
  async send({ method, to, query = {}, headers, body, signal, pace }: AzureRequest): Promise<IncomingMessage> {
    const blob = typeof to === 'object' ? `/${this.prefix}${to.blob}`.replace(/[^/]+/g, encodeURIComponent) : '';
    const url = new URL(`${this.#endpoint}/${to === 'account' ? '' : this.#container}${blob}`);
    const token = this.#tokens && (await untilAborted(this.#tokenFrom(this.#tokens), signal));
    const unsigned = {
      ...headers,
      'x-ms-version': API_VERSION,
      'x-ms-date': new Date().toUTCString(),
      ...(body && { 'content-length': String(body.length) }),
      ...(token && { authorization: `Bearer ${token}` }),
    };
    const request = {
      ...serverOf(url),
      method,
      path: url.pathname,
      query: this.credential.kind === 'sas' ? { ...this.credential.query, ...query } : query,
      headers: await this.#signed(method, url, query, unsigned),
      ...(body && { body }),
    };
    const { statusCode, body: reply } = (await this.#transport.handle(request, { abortSignal: signal, pace })).response;
    this.hasAnswered = true;
    if (statusCode === 401 && token) this.#tokens?.forget(token);
    if (statusCode >= 300) throw await this.#refusalOf(statusCode, reply);
    if (reply.headers['x-ms-request-id'] === undefined) {
      reply.destroy();
      throw new BadReply('the reply is not from Azure Blob Storage');
    }
    this.hasSucceeded = true;
    this.keepsDeleted ||= 'x-ms-version-id' in reply.headers || reply.headers['x-ms-delete-type-permanent'] === 'false';
    return reply;
  }

  /** The content of the reply's root element, which must have this name. */
  async readXml<Content>(reply: IncomingMessage, root: string): Promise<Content> {
    const text = await receiveText(reply);
    const document = await this.#packages.parseXML(text, { includeRoot: true }).catch(() => null);
    if (document?.[root] === undefined)
      throw new BadReply('the reply is cut short, or is not the XML of a Blob service');
    return document[root];
  }

  explain(error: unknown, action: string): BackupError {
    return explainAzureError(error, action, this);
  }

  close(): void {
    this.#transport.destroy();
  }

  async #signed(
    method: HttpMethods,
    url: URL,
    query: Readonly<Record<string, string>>,
    headers: Record<string, string>,
  ): Promise<Record<string, string>> {
    if (!this.#signer) return headers;
    const { createHttpHeaders, createPipelineRequest } = this.#packages;
    const search = Object.entries(query).map(([name, value]) => `${name}=${encodeURIComponent(value)}`);
    const request = createPipelineRequest({
      method,
      url: `${url}?${search.join('&')}`,
      headers: createHttpHeaders(headers),
    });
    await this.#signer.sendRequest(request, async () => ({}) as PipelineResponse);
    return request.headers.toJSON();
  }

  async #tokenFrom(tokens: Tokens): Promise<string> {
    try {
      const token = await tokens.current();
      this.#wasTurnedAway = false;
      return token;
    } catch (error) {
      this.#wasTurnedAway = error instanceof TokenFailure && error.outcome.status !== undefined;
      throw error;
    }
  }

  async #refusalOf(status: number, reply: IncomingMessage): Promise<AzureRefusal> {
    type Fault = Partial<Record<'Code' | 'Message' | 'AuthenticationErrorDetail', unknown>>;
    const fault = await this.readXml<Fault>(reply, 'Error').catch((): Fault => ({}));
    const reason = String(reply.headers['x-ms-error-code'] ?? fault.Code ?? '');
    // The lines after the first have the request's id and time.
    const [message = ''] = String(fault.Message ?? '').split('\n');
    return new AzureRefusal(status, reason, message.slice(0, 300), String(fault.AuthenticationErrorDetail));
  }
}
