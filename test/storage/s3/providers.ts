import { type Fault, type SeenReply, type SeenRequest, startFaultProxy } from '../../support/fault-proxy.js';
import { s3Bucket } from '../../support/s3.js';

// How each provider is documented to differ from MinIO. None of this has been run against the provider itself.

type Rule = (request: SeenRequest) => Fault | undefined;

const DENIED = { status: 403, code: 'AccessDenied' };

/** A new bucket behind a proxy that acts as the provider. */
export async function imitate(provider: () => Rule, options = {}) {
  const proxy = await startFaultProxy(await s3Bucket(options));
  proxy.rule = provider();
  return proxy;
}

/** With Object Lock and a policy that forbids overwriting. Listings are unsorted, as in a directory bucket. */
export function aws(): Rule {
  const writing = new Set<string>();
  return (request) => {
    const { method, url, headers } = request;
    const hasChecksum = Object.keys(headers).some((name) => /^(content-md5|x-amz-checksum-)/.test(name));
    if ((method === 'PUT' || method === 'POST') && !hasChecksum) return { status: 400, code: 'InvalidRequest' };
    if (method !== 'PUT') return shortPages(request, { reversed: true });
    if (headers['if-none-match'] !== '*') return DENIED;
    if (writing.has(url)) return { status: 409, code: 'ConditionalRequestConflict' };
    writing.add(url);
    return {
      editReply(reply) {
        writing.delete(url);
        // Under KMS an ETag is no MD5.
        reply.headers.etag &&= `"${'0'.repeat(32)}"`;
      },
    };
  };
}

/** Without s3:ListBucket, AWS does not tell a missing object from a forbidden one. */
export function awsWithoutListing(): Rule {
  return (request) => (isListing(request) ? DENIED : { editReply: (reply) => reply.status === 404 && deny(reply) });
}

export function r2(): Rule {
  const limit = oneWriteASecond();
  return (request) => {
    const { method, url, headers } = request;
    if (method === 'POST' && !headers['content-md5']) return { status: 400, code: 'InvalidRequest' };
    const isUnknown = headers['x-amz-checksum-crc32c'] || headers['x-amz-server-side-encryption'];
    if (isUnknown || url.includes('?versioning')) return { status: 501, code: 'NotImplemented' };
    if (method !== 'PUT') return shortPages(request);
    if (limit.isExceeded(url)) return { status: 429, code: 'TooManyRequests' };
    return { editReply: (reply) => limit.count(url, reply) };
  };
}

/** With `mayOverwrite` false, for an account without storage.objects.delete, which an overwrite needs. */
export function gcs({ mayOverwrite = true } = {}): Rule {
  const limit = oneWriteASecond();
  return (request) => {
    const { method, url, headers } = request;
    if (method === 'POST') return { status: 400, code: 'NotImplemented' };
    if (method === 'DELETE' && !mayOverwrite) return DENIED;
    if (headers['x-amz-checksum-crc32c']) return { status: 400, code: 'ExcessHeaderValues' };
    if (method !== 'PUT') return shortPages(request);
    if (mayOverwrite && limit.isExceeded(url)) return { status: 429, code: 'SlowDown' };
    return {
      editRequest(edited) {
        if (mayOverwrite) delete edited.headers['if-none-match'];
        else edited.headers['if-none-match'] = '*';
      },
      editReply: (reply) => (reply.status === 412 ? deny(reply) : limit.count(url, reply)),
    };
  };
}

function oneWriteASecond() {
  const writtenAtMs = new Map<string, number>();
  return {
    isExceeded: (url: string) => Date.now() - (writtenAtMs.get(url) ?? 0) < 1000,
    count: (url: string, { status }: SeenReply) => void (status === 200 && writtenAtMs.set(url, Date.now())),
  };
}

/** Any store may end a page before it has the keys that were asked for. */
function shortPages(request: SeenRequest, { reversed = false } = {}): Fault | undefined {
  if (!isListing(request)) return undefined;
  return {
    editRequest(edited) {
      if (!edited.url.includes('max-keys=')) edited.url += '&max-keys=3';
    },
    editReply(reply) {
      const entry = /<Contents>.*?<\/Contents>/gs;
      const entries = String(reply.body).match(entry) ?? [];
      if (reversed) reply.body = Buffer.from(String(reply.body).replace(entry, () => String(entries.pop())));
    },
  };
}

function isListing({ url }: SeenRequest): boolean {
  return url.includes('list-type=2');
}

function deny(reply: SeenReply): void {
  reply.status = DENIED.status;
  reply.body = Buffer.from(`<Error><Code>${DENIED.code}</Code><Message>Access Denied</Message></Error>`);
}
