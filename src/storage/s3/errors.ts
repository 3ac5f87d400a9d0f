import { BackupError } from '../../common/errors.js';
import {
  type ConnectionFailure,
  connectionFailureOf,
  credentialsCode,
  type Diagnosis,
  diagnoseConnection,
  isBusyStatus,
  isCertificateFailure,
  isNetworkFailure,
  OUTAGE_HINT,
  type StoreHistory,
} from '../http/failures.js';
import { HMAC_HINT, KEYS_HINT } from './url.js';

const CREDENTIALS_HINT = 'check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile or role in use';

const FULL = /StorageFull|QuotaExceeded|InsufficientCapacity|InsufficientStorage/;
const EXPIRED = /^(ExpiredToken|ExpiredTokenException|TokenRefreshRequired)$/;
const BAD_CREDENTIALS = /^(InvalidAccessKeyId|SignatureDoesNotMatch|InvalidToken|InvalidTokenId|InvalidSecurity)$/;
// The SDK corrects its clock from a skew refusal, and a digest that does not match means damage on the way.
const TRANSIENT =
  /^(SlowDown|Throttl|RequestTimeout|RequestTimeTooSkewed|InternalError|ServiceUnavailable|OperationAborted|ConditionalRequestConflict|IncompleteBody|BadDigest|XAmzContentChecksumMismatch|IDPCommunicationError)/;
const BAD_SETTING = /^(InvalidStorageClass|KMS\.|kms:|InvalidEncryption)/;

/** Says why a request failed and what to do next. `STORAGE_UNAVAILABLE` marks what is worth trying again. */
export function explainS3Error(error: unknown, action: string, history: S3History): BackupError {
  if (error instanceof BackupError) return error;
  const failure = s3FailureOf(error);
  const [code, why, hint] =
    error instanceof LookupError ? diagnoseLookup(error, history) : diagnoseRequest(failure, history);
  // The refusal of a signature quotes the signed request, session token included.
  const cause = failure.status === undefined ? error : undefined;
  return new BackupError(code, `cannot ${action}: ${why}`, { hint, cause });
}

/** What to throw when credentials could not be had, so that a reply from STS is never taken for the store's. */
export function asLookupError(error: unknown): unknown {
  const failure = s3FailureOf(error);
  return error instanceof BackupError || failure.name === 'CredentialsProviderError' || isCertificateFailure(failure)
    ? error
    : new LookupError(failure);
}

class LookupError extends Error {
  readonly isPassing: boolean;
  readonly isDenial: boolean;

  constructor(failure: S3Failure) {
    const { name, message, status } = failure;
    // The refusal of a signature quotes the signed request.
    super(status === undefined ? message : BAD_CREDENTIALS.test(name) ? name : `${name}: ${message}`);
    this.isPassing = isBusy(failure) || isNetworkFailure(failure);
    this.isDenial = status === 403;
  }
}

interface S3History extends StoreHistory {
  readonly isGoogle: boolean;
}

interface S3Failure extends ConnectionFailure {
  /** S3's error code, or the name of the SDK's error. */
  readonly name: string;
  readonly status: number | undefined;
  /** Where the store says that the bucket is. */
  readonly region: string | undefined;
}

export function s3FailureOf(error: unknown): S3Failure {
  const fields: {
    name?: string;
    Region?: string;
    $metadata?: { httpStatusCode?: number };
    $response?: { statusCode?: number; headers?: Record<string, string> };
  } = Object(error);
  return {
    ...connectionFailureOf(error),
    name: fields.name ?? '',
    status: fields.$metadata?.httpStatusCode ?? fields.$response?.statusCode,
    region: fields.$response?.headers?.['x-amz-bucket-region'] ?? fields.Region,
  };
}

/** True when the store may have refused a header or an operation that it does not know. */
export function isUnsupported(error: unknown): boolean {
  const { status, name } = s3FailureOf(error);
  const hasOtherCause = [FULL, EXPIRED, BAD_CREDENTIALS, BAD_SETTING, TRANSIENT].some((names) => names.test(name));
  return (status === 400 || status === 405 || status === 501) && !hasOtherCause;
}

/** True when the store will not take these keys, though it may take newer ones from the same place. */
export function isAboutKeys(error: unknown): boolean {
  const { name } = s3FailureOf(error);
  return EXPIRED.test(name) || BAD_CREDENTIALS.test(name);
}

/** True when good credentials may not do this, or a lock on the object forbids it. */
export function isDenial(error: unknown): boolean {
  const { status, name } = s3FailureOf(error);
  const hasOtherCause = [FULL, EXPIRED, BAD_CREDENTIALS, TRANSIENT].some((names) => names.test(name));
  return (status === 403 && !hasOtherCause) || name === 'ObjectLockedByBucketPolicy';
}

function diagnoseRequest(failure: S3Failure, history: S3History): Diagnosis {
  if (failure.name === 'CredentialsProviderError') {
    const why = `no credentials were found (${failure.message})`;
    return [credentialsCode(history), why, history.isGoogle ? HMAC_HINT : KEYS_HINT];
  }
  return diagnoseConnection(failure, history, '?ca-file=PATH or AWS_CA_BUNDLE') ?? diagnoseReply(failure, history);
}

function diagnoseLookup({ message, isPassing, isDenial }: LookupError, history: StoreHistory): Diagnosis {
  if (isPassing) {
    const hint = 'check STS, the identity provider and the network, then run it again';
    return ['STORAGE_UNAVAILABLE', `the source of credentials is busy or failing (${message})`, hint];
  }
  const hint = 'check the profile or role in use, its trust policy, and its token or source keys';
  return [isDenial ? 'STORAGE_DENIED' : credentialsCode(history), `no credentials were issued (${message})`, hint];
}

function isBusy({ name, status = 0 }: S3Failure): boolean {
  return TRANSIENT.test(name) || isBusyStatus(status);
}

function diagnoseReply(failure: S3Failure, history: S3History): Diagnosis {
  const keysHint = history.isGoogle ? HMAC_HINT : CREDENTIALS_HINT;
  const { name, message, status } = failure;
  const isS3Error = !/^(Unknown|Error|TypeError|SyntaxError|\d+)?$/.test(name);
  const said = isS3Error ? `${name}: ${message}` : status === undefined ? message : `HTTP status ${status}`;
  if (name === 'NoSuchBucket') {
    return ['STORAGE_NOT_FOUND', 'the bucket does not exist', 'check its name and the endpoint, or create the bucket'];
  }
  if (FULL.test(name) || status === 507) {
    return ['DISK_FULL', `the store is full (${said})`, 'free some space there, or raise the quota of the bucket'];
  }
  if (EXPIRED.test(name)) return [credentialsCode(history), `the credentials have expired (${name})`, 'renew them'];
  if (BAD_CREDENTIALS.test(name)) return ['STORAGE_DENIED', `the credentials were refused (${name})`, keysHint];
  if (isBusy(failure)) {
    const hint = name === 'RequestTimeTooSkewed' ? "correct this host's clock" : OUTAGE_HINT;
    return ['STORAGE_UNAVAILABLE', `the store is busy or failing (${said})`, hint];
  }
  // A gateway may end a reply as if it were whole when its own connection breaks. A wrong endpoint never worked at all.
  if (history.hasSucceeded && status === 200 && message.includes('XML parse error')) {
    return ['STORAGE_UNAVAILABLE', `the reply is cut short (${said})`, OUTAGE_HINT];
  }
  if (BAD_SETTING.test(name) || (status !== 403 && /\bKMS\b|server.side.encryption/i.test(message))) {
    const hint = 'check storage-class, sse and sse-kms-key-id in the URL against what the store offers';
    return ['STORAGE_FAILED', `the store refuses the storage class or the encryption (${said})`, hint];
  }
  if (status === 401 || status === 403 || name === 'AccessDenied') {
    const rights = history.isGoogle
      ? 'grant roles/storage.objectUser on the bucket'
      : 'allow s3:ListBucket, s3:GetObject, s3:PutObject and, to delete, s3:DeleteObject';
    return ['STORAGE_DENIED', `access was denied (${said})`, `${rights}; ${keysHint}`];
  }
  const hint = 'check the region, and that the endpoint is an S3 API with the right one of http:// and https://';
  return ['STORAGE_FAILED', `the request failed (${said})`, hint];
}
