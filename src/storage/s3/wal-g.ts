// What WAL-G's variables say about its store, for someone who runs both tools in one environment.
import { usageError } from '../../common/errors.js';
import { normalizeEndpoint } from './url.js';

/** The value of AWS_ENDPOINT, where a bare host means HTTPS. */
export function walGEndpoint(text: string): string {
  try {
    return normalizeEndpoint(text.includes('://') ? text : `https://${text}`);
  } catch {
    throw usageError(
      'cannot use AWS_ENDPOINT: it is not the plain address of a server',
      'write it as https://host or http://host:9000, without credentials',
    );
  }
}

/** The value of AWS_S3_FORCE_PATH_STYLE, in the spellings that Go takes. */
export function walGPathStyle(text: string): boolean {
  if (/^(1|t|true)$/i.test(text)) return true;
  if (/^(0|f|false)$/i.test(text)) return false;
  throw usageError(
    'cannot use AWS_S3_FORCE_PATH_STYLE: it is neither true nor false',
    'write true or false, or unset it',
  );
}
