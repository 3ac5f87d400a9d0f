import type { S3, S3ClientConfig } from '@aws-sdk/client-s3';
import { ownHome } from '../io/accounts.js';
import { asLookupError, s3FailureOf } from './s3-errors.js';

/**
 * The SDK client whose credentials are the newest. A client reads the credentials file once, and waits for ever for a
 * `credential_process`, so it is replaced when its keys are refused or do not come.
 */
export class S3Clients {
  /** The last lookup reached a service such as STS, which answered with an error. */
  wasTurnedAway = false;
  readonly #lookupTimeoutMs: number;
  readonly #create: (more: ClientSettings) => S3;
  #client: S3;

  constructor(lookupTimeoutMs: number, create: (more: ClientSettings) => S3) {
    // The SDK throws for a user who has no home, unless it finds this variable, which nothing else on Linux reads.
    if (ownHome() === null) process.env.USERPROFILE ??= '/';
    this.#lookupTimeoutMs = lookupTimeoutMs;
    this.#create = create;
    this.#client = create({ ignoreCache: true });
  }

  /** Resolves once it has credentials. */
  async current(): Promise<Signer> {
    const client = this.#client;
    let timer: NodeJS.Timeout | undefined;
    const overdue = new Promise<never>((_, reject) => {
      timer = setTimeout(() => {
        const message = `their source did not answer for ${this.#lookupTimeoutMs / 1000} s`;
        reject(Object.assign(new Error(message), { name: 'CredentialsProviderError' }));
      }, this.#lookupTimeoutMs).unref();
    });
    try {
      const keys = await Promise.race([client.config.credentials(), overdue]);
      this.wasTurnedAway = false;
      return { client, keys: JSON.stringify([keys.accessKeyId, keys.secretAccessKey, keys.sessionToken]) };
    } catch (error) {
      this.#replace(client);
      this.wasTurnedAway = s3FailureOf(error).status !== undefined;
      throw asLookupError(error);
    } finally {
      clearTimeout(timer);
    }
  }

  /** Asks for credentials afresh, unless that was done since. True if they are not the ones that were refused. */
  async renew(refused: Signer): Promise<boolean> {
    this.#replace(refused.client);
    return (await this.current()).keys !== refused.keys;
  }

  /** All of them share one transport. */
  close(): void {
    this.#client.destroy();
  }

  #replace(old: S3): void {
    if (this.#client === old)
      this.#client = this.#create({ ignoreCache: true, systemClockOffset: old.config.systemClockOffset });
  }
}

/** The SDK hands a client's settings on to its credential providers, which otherwise share one reading of each file. */
type ClientSettings = Pick<S3ClientConfig, 'systemClockOffset'> & { readonly ignoreCache: true };

interface Signer {
  readonly client: S3;
  /** Only to be compared. */
  readonly keys: string;
}
