import { readFile } from 'node:fs/promises';
import { BackupError, fileError } from '../../common/errors.js';

/** The authorities to trust in place of Node's own. */
export async function readCertificates(path: string): Promise<string> {
  const text = await readFile(path, 'utf8').catch((error: unknown) => {
    throw fileError(error, `read the CA file ${path}`);
  });
  if (/-----BEGIN (TRUSTED )?CERTIFICATE-----/.test(text)) return text;
  throw new BackupError('STORAGE_CERTIFICATE', `the CA file ${path} holds no certificate`, {
    hint: 'give a file in PEM format; `openssl x509 -inform der` converts a binary one',
  });
}
