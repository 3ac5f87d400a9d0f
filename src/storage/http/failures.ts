// What can go wrong on the way to any store, before it has said a word.
import { BackupError, type ErrorCode, messageOf } from '../../common/errors.js';
import type { HttpProxy } from './proxy.js';

export const OUTAGE_HINT = 'check the store and the network, then run it again';
const ADDRESS_HINT = 'check the endpoint and the network, and that the store is running';
const CERTIFICATE = /^(?!ERR_SSL_).*(CERT|UNABLE_TO_VERIFY|UNABLE_TO_GET_ISSUER|INVALID_CA|INVALID_PURPOSE)/;
const NETWORK = /^(E[A-Z]+|EAI_\w+|HPE_\w+|ERR_SSL_\w+|ERR_STREAM_PREMATURE_CLOSE|ERR_SOCKET_\w+)$/;
const NOT_TLS = /wrong version number|packet length too long/;

export type Diagnosis = readonly [code: ErrorCode, why: string, hint: string];

export interface StoreHistory {
  readonly hasAnswered: boolean;
  readonly hasSucceeded: boolean;
}

export interface ConnectionFailure {
  /** Node's code, when the connection failed. */
  readonly code: string;
  readonly message: string;
}

export function connectionFailureOf(error: unknown): ConnectionFailure {
  const fields: { code?: string; errors?: unknown[] } = Object(error);
  // When every address of a host fails, Node reports them together and without a message.
  const [line = ''] = messageOf(fields.errors?.[0] ?? error).split('\n');
  // Newer releases of Node add advice about their own options, which the server's commands would not get.
  return { code: String(fields.code ?? ''), message: line.replace(/; if the root CA .*/, '').slice(0, 300) };
}

export function isCertificateFailure({ code }: ConnectionFailure): boolean {
  return CERTIFICATE.test(code);
}

/** A file that cannot be opened, such as that of a token, has a code of the same shape. */
export function isNetworkFailure({ code }: ConnectionFailure): boolean {
  return NETWORK.test(code) && code !== 'ENOENT' && code !== 'EACCES';
}

/** Undefined if the connection is not at fault. `caSettings` are the ways to name an authority for this store. */
export function diagnoseConnection(
  failure: ConnectionFailure,
  history: StoreHistory,
  caSettings: string,
): Diagnosis | undefined {
  const { code, message } = failure;
  if (code === 'ERR_TLS_CERT_ALTNAME_INVALID') {
    const why = `its certificate is for another host (${message})`;
    return ['STORAGE_CERTIFICATE', why, 'use the name in the certificate'];
  }
  if (isCertificateFailure(failure)) {
    const hint = /EXPIRED|NOT_YET/.test(code)
      ? "renew the certificate, or correct this host's clock"
      : `name the authority that signed it with ${caSettings}`;
    return ['STORAGE_CERTIFICATE', `its certificate is not trusted (${message})`, hint];
  }
  if (!NETWORK.test(code)) return undefined;
  if (history.hasAnswered) return ['STORAGE_UNAVAILABLE', `the connection failed (${message})`, OUTAGE_HINT];
  if (NOT_TLS.test(message)) {
    return ['STORAGE_FAILED', 'the endpoint does not speak TLS', 'check its port, or write it with http://'];
  }
  const why = code === 'ENOTFOUND' ? 'its host name is unknown' : 'the store does not answer';
  return ['STORAGE_UNAVAILABLE', `${why} (${message})`, ADDRESS_HINT];
}

export function isBusyStatus(status: number): boolean {
  return status === 408 || status === 429 || (status >= 500 && status !== 501);
}

/** Credentials that worked just now are being renewed; those that never did are wrong. */
export function credentialsCode(history: StoreHistory): ErrorCode {
  return history.hasSucceeded ? 'STORAGE_UNAVAILABLE' : 'STORAGE_DENIED';
}

/** The connection to the proxy itself failed. `target` is the host and port behind it. */
export function proxyUnreachable(proxy: HttpProxy, target: string, error: unknown): BackupError {
  if (error instanceof BackupError) return error;
  const failure = connectionFailureOf(error);
  if (isCertificateFailure(failure)) {
    const hint = "name the authority that signed the proxy's certificate with NODE_EXTRA_CA_CERTS";
    return throughProxy(proxy, target, [
      'STORAGE_CERTIFICATE',
      `its certificate is not trusted (${failure.message})`,
      hint,
    ]);
  }
  if (NOT_TLS.test(failure.message)) {
    const hint = `write ${proxy.variable} with http://, which is right for https:// stores too`;
    return throughProxy(proxy, target, ['STORAGE_FAILED', 'it does not speak TLS', hint]);
  }
  const scheme = proxy.isSecure ? ' (most proxies take http://, even for https:// stores)' : '';
  const hint = `check ${proxy.variable}${scheme} and that the proxy is running, or list the host in NO_PROXY`;
  return throughProxy(proxy, target, ['STORAGE_UNAVAILABLE', `the connection failed (${failure.message})`, hint]);
}

/** The proxy answered in the store's place. */
export function proxyRefusal(proxy: HttpProxy, target: string, status: number): BackupError {
  const said = `HTTP status ${status}`;
  if (status === 401 || status === 407) {
    const why = 'proxy-authorization' in proxy.headers ? 'it refuses the login' : 'it asks for a login';
    const hint = `put the right user and password into ${proxy.variable}, before an @; only Basic authentication is supported`;
    return throughProxy(proxy, target, ['STORAGE_FAILED', `${why} (${said})`, hint]);
  }
  if (isBusyStatus(status)) {
    const hint = 'check the endpoint, the store and the proxy, or list the host in NO_PROXY';
    return throughProxy(proxy, target, ['STORAGE_UNAVAILABLE', `it cannot reach that host (${said})`, hint]);
  }
  const hint = 'have the proxy allow that host and port, or list the host in NO_PROXY';
  return throughProxy(proxy, target, ['STORAGE_FAILED', `it refuses the request (${said})`, hint]);
}

function throughProxy({ url }: HttpProxy, target: string, [code, why, hint]: Diagnosis): BackupError {
  return new BackupError(code, `cannot reach ${target} through the proxy ${url}: ${why}`, { hint });
}
