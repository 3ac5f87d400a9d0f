import { BackupError } from '../../common/errors.js';
import {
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
import { type AzureSettings, describeCredential, type Identity } from './settings.js';
import { CREDENTIALS_HINT } from './url.js';

const CA_SETTINGS = '?ca-file=PATH';
const ENDPOINT_HINT =
  "check that the endpoint is the account's Blob service, with the right one of http:// and https://";
const BAD_CREDENTIALS = /^(AuthenticationFailed|InvalidAuthenticationInfo|NoAuthenticationInformation)$/;

/** The store's answer to a request that it did not carry out. */
export class AzureRefusal extends Error {
  readonly status: number;
  /** Azure's error code. Empty if something else answered. */
  readonly reason: string;
  /** Why a signature or a token was refused. It may quote them, so it is never shown. */
  readonly #detail: string;

  constructor(status: number, reason: string, message: string, detail: string) {
    super(reason === '' ? `HTTP status ${status}` : message === '' ? reason : `${reason}: ${message}`);
    this.status = status;
    this.reason = reason;
    this.#detail = detail;
  }

  get isAboutClock(): boolean {
    return /date header/i.test(this.#detail);
  }
}

/** A reply that reports success and cannot be the service's whole one. */
export class BadReply extends Error {}

export class TokenFailure extends Error {
  /** How the last request for it ended. Empty if none was sent. */
  readonly outcome: { readonly status?: number; readonly body?: string; readonly error?: unknown };

  constructor(message: string, outcome: TokenFailure['outcome']) {
    super(message);
    this.outcome = outcome;
  }
}

export function isRefusal(error: unknown, ...reasons: readonly string[]): boolean {
  return error instanceof AzureRefusal && reasons.includes(error.reason);
}

interface Context extends StoreHistory {
  readonly credential: AzureSettings['credential'];
}

/** Says why a request failed and what to do next. `STORAGE_UNAVAILABLE` marks what is worth trying again. */
export function explainAzureError(error: unknown, action: string, context: Context): BackupError {
  if (error instanceof BackupError) return error;
  const [code, why, hint] = diagnose(error, context);
  return new BackupError(code, `cannot ${action}: ${why}`, { hint });
}

function diagnose(error: unknown, context: Context): Diagnosis {
  if (error instanceof AzureRefusal) return diagnoseRefusal(error, context);
  if (error instanceof TokenFailure) return diagnoseToken(error, context.credential as Identity, context);
  const failure = connectionFailureOf(error);
  // A gateway may end a reply as if it were whole when its own connection breaks. A wrong endpoint never worked at all.
  if (error instanceof BadReply && context.hasSucceeded) return ['STORAGE_UNAVAILABLE', error.message, OUTAGE_HINT];
  if (failure.code === 'ENOTFOUND' && !context.hasAnswered) {
    const hint = "check the account's name, the endpoint and the network";
    return ['STORAGE_UNAVAILABLE', `its host name is unknown (${failure.message})`, hint];
  }
  return diagnoseConnection(failure, context, CA_SETTINGS) ?? ['STORAGE_FAILED', failure.message, ENDPOINT_HINT];
}

function diagnoseRefusal(refusal: AzureRefusal, context: Context): Diagnosis {
  const { status, reason, message: said } = refusal;
  if (reason === 'ContainerNotFound' || reason === 'ContainerBeingDeleted') {
    const hint = 'check its name and the account, or create the container';
    return ['STORAGE_NOT_FOUND', 'the container does not exist', hint];
  }
  // A digest that does not match means damage on the way.
  if (isBusyStatus(status) || reason === 'Md5Mismatch')
    return ['STORAGE_UNAVAILABLE', `the store is busy or failing (${said})`, OUTAGE_HINT];
  if (reason.startsWith('BlobImmutable')) {
    const hint = 'only version-level immutability lets a locked blob be deleted';
    return ['STORAGE_DENIED', `it is immutable (${said})`, hint];
  }
  if (reason === 'SnapshotsPresent' || reason === 'LeaseIdMissing')
    return ['STORAGE_DENIED', `something else holds it (${said})`, "delete the blob's snapshots, or break its lease"];
  if (reason === 'KeyBasedAuthenticationNotPermitted') {
    const hint = 'set AZURE_STORAGE_AUTH_MODE=login to use an identity, or allow access by key in the account';
    return ['STORAGE_DENIED', `the account takes no keys (${reason})`, hint];
  }
  if (status === 401 || status === 403 || BAD_CREDENTIALS.test(reason)) return diagnoseDenial(refusal, context);
  if (/tier/i.test(said)) return ['STORAGE_FAILED', `the store refuses the tier (${said})`, 'leave access-tier out'];
  return ['STORAGE_FAILED', `the request failed (${said})`, ENDPOINT_HINT];
}

function diagnoseDenial(refusal: AzureRefusal, context: Context): Diagnosis {
  const { credential } = context;
  const { reason, message: said } = refusal;
  const who = describeCredential(credential);
  if (credential.kind === 'sas' && credential.expiresAt && credential.expiresAt.getTime() <= Date.now())
    return ['STORAGE_DENIED', `${who} expired at ${credential.expiresAt.toISOString()}`, 'make a new one'];
  if (refusal.isAboutClock)
    return ['STORAGE_DENIED', `the time of the request was refused (${reason})`, "correct this host's clock"];
  const isSecret = credential.kind === 'key' || credential.kind === 'sas';
  if (BAD_CREDENTIALS.test(reason)) {
    const hint = isSecret
      ? 'check that it is whole, that it is for this account, and that the key was not rotated'
      : 'check that the identity is in the same tenant as the account';
    return [isSecret ? 'STORAGE_DENIED' : credentialsCode(context), `${who} was refused (${reason})`, hint];
  }
  const granted = credential.kind === 'sas' && /^[a-z]+$/.exec(credential.query.sp ?? '')?.[0];
  const rights = {
    key: 'check that it is a current key of this account',
    sas: `it needs the permissions rl on this container to read, rlc to add and rlcd to delete${granted ? `, and has ${granted}` : ''}`,
    role: 'give it the role Storage Blob Data Contributor on the container, which can take ten minutes to count',
  }[isSecret ? credential.kind : 'role'];
  const firewall = reason === 'AuthorizationPermissionMismatch' ? '' : "; the account's firewall must admit this host";
  return ['STORAGE_DENIED', `access was denied to ${who} (${said})`, rights + firewall];
}

function diagnoseToken({ message, outcome }: TokenFailure, identity: Identity, history: StoreHistory): Diagnosis {
  const { status, body = '', error } = outcome;
  const isManaged = identity.kind === 'managed';
  const failure = connectionFailureOf(error ?? message);
  const said =
    status === undefined || status === 200 ? failure.message : (descriptionIn(body) ?? `HTTP status ${status}`);
  const why = `${describeCredential(identity)} got no token (${said})`;
  const instead = identity.passedOver
    ? `${identity.passedOver}, so set a connection string for one account, and AZURE_STORAGE_ACCOUNT with a key or a SAS token for the other`
    : CREDENTIALS_HINT;
  if (error instanceof BackupError) return [error.code, why, error.hint];
  if (isCertificateFailure(failure))
    return ['STORAGE_CERTIFICATE', why, `name the authority that signed the token service's with ${CA_SETTINGS}`];
  if (isManaged && isNetworkFailure(failure) && !history.hasSucceeded) {
    const hint = `${instead}; or run where Azure gives the host a managed or workload identity`;
    return ['STORAGE_DENIED', `no credentials were found, and no managed identity answers (${said})`, hint];
  }
  // The host's service answers 404 and 410 while it is being updated.
  const isUpdating = isManaged && (status === 410 || (status === 404 && history.hasSucceeded));
  if (isNetworkFailure(failure) || isBusyStatus(status ?? 0) || isUpdating)
    return ['STORAGE_UNAVAILABLE', why, 'check the token service and the network, then run it again'];
  const hint = isManaged
    ? `give the host an identity, and name one of several with AZURE_CLIENT_ID; or ${instead}`
    : `check ${identity.variable}, AZURE_CLIENT_ID and AZURE_TENANT_ID`;
  return [credentialsCode(history), why, hint];
}

/** OAuth's own words for a refusal, without the ids and the time that follow them. */
function descriptionIn(body: string): string | undefined {
  return /"error_description"\s*:\s*"((?:(?! Trace ID)[^"\\]){1,300})/.exec(body)?.[1];
}
