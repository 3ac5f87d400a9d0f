import { createRequire } from 'node:module';
import type * as Sdk from '@aws-sdk/client-s3';
import { TIMED_OUT, untilAborted, within } from '../../common/async.js';
import type { DriverOptions } from '../driver.js';
import type { StoreHistory } from '../http/failures.js';
import { type HttpRequest, storeTransport } from '../http/transport.js';
import { contentMd5 } from '../http/uploads.js';
import { RETRY_POLICIES } from '../retry.js';
import { asLookupError, isAboutKeys, s3FailureOf } from './errors.js';
import { resolveS3Settings, type S3Settings } from './settings.js';
import type { S3Location } from './url.js';

/** A source may make new keys whenever it is asked, and the store refuse them all. */
const REPEATS_MAX = 3;

export async function openS3Connection(location: S3Location, options: DriverOptions): Promise<S3Connection> {
  const settings = await resolveS3Settings(location);
  // The SDK is CommonJS, and `import` would first scan all of it for the names that it exports.
  const sdk: typeof Sdk = createRequire(import.meta.url)('@aws-sdk/client-s3');
  return new S3Connection(sdk, location, settings, options);
}

/** An SDK client tuned for the least CPU per byte, which tries each request once. */
export class S3Connection implements StoreHistory {
  readonly url: string;
  readonly bucket: string;
  readonly prefix: string;
  readonly isGoogle: boolean;
  readonly writeSettings: S3Settings['write'];
  hasAnswered: boolean;
  hasSucceeded: boolean;
  readonly #createClient: (more?: Pick<Sdk.S3ClientConfig, 'systemClockOffset'>) => Sdk.S3;
  readonly #lookupTimeoutMs: number;
  /**
   * The one whose credentials are the newest. A client reads the credentials file once, and waits for ever for a
   * `credential_process`, so it is replaced when its keys are refused or do not come.
   */
  #client: Sdk.S3;
  /** The last lookup reached a service such as STS, which answered with an error. */
  #wasTurnedAway = false;
  #region: string;

  constructor(sdk: typeof Sdk, location: S3Location, settings: S3Settings, options: DriverOptions) {
    this.url = settings.url;
    this.bucket = location.bucket;
    this.prefix = location.prefix;
    this.isGoogle = settings.isGoogle;
    this.writeSettings = settings.write;
    this.hasAnswered = this.hasSucceeded = options.reached ?? false;
    this.#region = settings.region;
    const requestHandler = storeTransport(options, settings.ca, this);
    const ignore = (): void => {};
    const config: Sdk.S3ClientConfig & { ignoreCache: true; clientConfig: object } = {
      // The SDK hands this on to its credential providers, which otherwise share one reading of each file.
      ignoreCache: true,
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
      requestHandler,
      // For the client of single sign-on, which would bring a handler that knows no proxy.
      clientConfig: { requestHandler },
    };
    this.#lookupTimeoutMs = options.stallTimeoutMs ?? RETRY_POLICIES.default.stallTimeoutMs;
    this.#createClient = (more) => {
      const client = withoutNodeVersionNotice(() => new sdk.S3({ ...config, ...more }));
      client.middlewareStack.add(
        (next, context) => (args) => {
          addHeaders(args.request as HttpRequest, context.commandName);
          return next(args);
        },
        { step: 'build' },
      );
      return client;
    };
    this.#client = this.#createClient();
  }

  /** Whether a failure now is an outage of something that is there, and not a sign of a wrong address. */
  get isInContact(): boolean {
    return this.hasAnswered || this.#wasTurnedAway;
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
    // The SDK does not watch the signal while it looks for credentials.
    const signer = await untilAborted(this.#signer(), signal);
    try {
      const output = await untilAborted(request(signer.client, { abortSignal: signal }), signal);
      this.hasAnswered = this.hasSucceeded = true;
      return output;
    } catch (error) {
      const failure = s3FailureOf(error);
      this.hasAnswered ||= failure.status !== undefined;
      const hasNewKeys = isAboutKeys(error) && (await untilAborted(this.#renew(signer), signal));
      if (hasNewKeys && repeats > 0) return this.send(signal, request, repeats - 1);
      const isMisdirected = failure.status === 301 || failure.status === 307 || failure.status === 400;
      if (repeats === 0 || !isMisdirected || !failure.region || failure.region === region) throw error;
      this.#region = failure.region;
      return this.send(signal, request, 0);
    }
  }

  /** All clients share one transport. */
  close(): void {
    this.#client.destroy();
  }

  /** Resolves once the client has credentials. */
  async #signer(): Promise<Signer> {
    const client = this.#client;
    try {
      const keys = await within(this.#lookupTimeoutMs, client.config.credentials(), { ref: false });
      if (keys === TIMED_OUT) {
        const message = `their source did not answer for ${this.#lookupTimeoutMs / 1000} s`;
        throw Object.assign(new Error(message), { name: 'CredentialsProviderError' });
      }
      this.#wasTurnedAway = false;
      return { client, keys: JSON.stringify([keys.accessKeyId, keys.secretAccessKey, keys.sessionToken]) };
    } catch (error) {
      this.#replace(client);
      this.#wasTurnedAway = s3FailureOf(error).status !== undefined;
      throw asLookupError(error);
    }
  }

  /** Asks for credentials afresh, unless that was done since. True if they are not the ones that were refused. */
  async #renew(refused: Signer): Promise<boolean> {
    this.#replace(refused.client);
    return (await this.#signer()).keys !== refused.keys;
  }

  #replace(old: Sdk.S3): void {
    if (this.#client === old) this.#client = this.#createClient({ systemClockOffset: old.config.systemClockOffset });
  }
}

type Request<Output> = (client: Sdk.S3, options: { abortSignal: AbortSignal | undefined }) => Promise<Output>;

function addHeaders({ headers, body }: HttpRequest, commandName: string | undefined): void {
  // Otherwise the signer hashes every byte with SHA-256. The signature covers the checksum header instead.
  if (commandName === 'PutObjectCommand') headers['x-amz-content-sha256'] = 'UNSIGNED-PAYLOAD';
  // The SDK sends only a CRC-32 here, and many stores insist on MD5.
  if (commandName === 'DeleteObjectsCommand') headers['content-md5'] = contentMd5(body ?? '');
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

interface Signer {
  readonly client: Sdk.S3;
  /** Only to be compared. */
  readonly keys: string;
}
