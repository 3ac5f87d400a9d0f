import { createHash } from 'node:crypto';
import { createRequire } from 'node:module';
import type * as Sdk from '@aws-sdk/client-s3';
import { HttpTransport, type SdkRequest } from './http-transport.js';
import { S3Clients } from './s3-clients.js';
import { isAboutKeys, type StoreHistory, s3FailureOf } from './s3-errors.js';
import { resolveS3Settings, type S3Settings, type WriteSettings } from './s3-settings.js';
import type { S3Location } from './storage-url.js';

/** A source may make new keys whenever it is asked, and the store refuse them all. */
const REPEATS_MAX = 3;

export async function openS3Connection(location: S3Location, options: ConnectionOptions): Promise<S3Connection> {
  const settings = await resolveS3Settings(location);
  // The SDK is CommonJS, and `import` would first scan all of it for the names that it exports.
  const sdk: typeof Sdk = createRequire(import.meta.url)('@aws-sdk/client-s3');
  return new S3Connection(sdk, location, settings, options);
}

interface ConnectionOptions {
  readonly connectTimeoutMs: number;
  readonly stallTimeoutMs: number;
  readonly reached: boolean;
}

/** An SDK client tuned for the least CPU per byte, which tries each request once. */
export class S3Connection implements StoreHistory {
  readonly url: string;
  readonly bucket: string;
  readonly prefix: string;
  readonly writeSettings: WriteSettings;
  hasAnswered: boolean;
  hasSucceeded: boolean;
  readonly #clients: S3Clients;
  #region: string;

  constructor(sdk: typeof Sdk, location: S3Location, settings: S3Settings, options: ConnectionOptions) {
    this.url = settings.url;
    this.bucket = location.bucket;
    this.prefix = location.prefix;
    this.writeSettings = settings.write;
    this.hasAnswered = this.hasSucceeded = options.reached;
    this.#region = settings.region;
    const { connectTimeoutMs, stallTimeoutMs } = options;
    const ignore = (): void => {};
    const config: Sdk.S3ClientConfig = {
      endpoint: settings.endpoint,
      ignoreConfiguredEndpointUrls: true,
      region: async () => this.#region,
      // Left undefined, AWS_PROFILE would make the SDK skip the keys in the environment. Empty, it comes after them.
      profile: settings.profile ?? '',
      forcePathStyle: settings.pathStyle,
      maxAttempts: 1,
      expectContinueHeader: false,
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
      // Without a logger, the SDK writes its advice to the console.
      logger: { debug: ignore, info: ignore, warn: ignore, error: ignore },
      requestHandler: new HttpTransport({
        ca: settings.ca,
        connectTimeoutMs,
        stallTimeoutMs: () => (this.hasAnswered ? stallTimeoutMs : Math.min(stallTimeoutMs, connectTimeoutMs)),
      }),
    };
    this.#clients = new S3Clients(stallTimeoutMs, (more) => {
      const client = withoutNodeVersionNotice(() => new sdk.S3({ ...config, ...more }));
      client.middlewareStack.add(
        (next, context) => (args) => {
          addHeaders(args.request as SdkRequest, context.commandName);
          return next(args);
        },
        { step: 'build' },
      );
      return client;
    });
  }

  /** Whether a failure now is an outage of something that is there, and not a sign of a wrong address. */
  get isInContact(): boolean {
    return this.hasAnswered || this.#clients.wasTurnedAway;
  }

  /**
   * Makes one request; again if the store names another region, or refuses keys that have been replaced since.
   * Rejects with the SDK's error.
   */
  async send<Output>(
    signal: AbortSignal | undefined,
    request: Request<Output>,
    repeats = REPEATS_MAX,
  ): Promise<Output> {
    const region = this.#region;
    const signer = await untilAborted(this.#clients.current(), signal);
    try {
      const output = await untilAborted(request(signer.client, { abortSignal: signal }), signal);
      this.hasAnswered = this.hasSucceeded = true;
      return output;
    } catch (error) {
      const failure = s3FailureOf(error);
      this.hasAnswered ||= failure.status !== undefined;
      const hasNewKeys = isAboutKeys(error) && (await untilAborted(this.#clients.renew(signer), signal));
      if (hasNewKeys && repeats > 0) return this.send(signal, request, repeats - 1);
      const isMisdirected = failure.status === 301 || failure.status === 307 || failure.status === 400;
      if (repeats === 0 || !isMisdirected || !failure.region || failure.region === region) throw error;
      this.#region = failure.region;
      return this.send(signal, request, 0);
    }
  }

  close(): void {
    this.#clients.close();
  }
}

type Request<Output> = (client: Sdk.S3, options: { abortSignal: AbortSignal | undefined }) => Promise<Output>;

function addHeaders({ headers, body }: SdkRequest, commandName: string | undefined): void {
  // Otherwise the signer hashes every byte with SHA-256. The signature covers the checksum header instead.
  if (commandName === 'PutObjectCommand') headers['x-amz-content-sha256'] = 'UNSIGNED-PAYLOAD';
  // The SDK sends only a CRC-32 here, and many stores insist on MD5.
  if (commandName === 'DeleteObjectsCommand') headers['content-md5'] = contentMd5(body ?? '');
}

export function contentMd5(data: string | Uint8Array): string {
  return createHash('md5').update(data).digest('base64');
}

/** The SDK's first client warns on Node 20 about future releases, which a pinned version never meets. */
function withoutNodeVersionNotice<Client>(create: () => Client): Client {
  const name = 'AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED';
  const before = process.env[name];
  process.env[name] = 'true';
  try {
    return create();
  } finally {
    if (before === undefined) delete process.env[name];
    else process.env[name] = before;
  }
}

/** The SDK does not watch the signal while it looks for credentials. */
function untilAborted<Output>(pending: Promise<Output>, signal: AbortSignal | undefined): Promise<Output> {
  if (signal === undefined) return pending;
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    signal.addEventListener('abort', abort);
    pending.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}
