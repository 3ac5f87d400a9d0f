import { Hedge } from '../http/hedge.js';
import { checkPrefix, isListed } from '../objects.js';
import type { ListPage } from '../retry.js';
import type { ListOptions, StoredObject } from '../storage.js';
import type { AzureConnection } from './connection.js';
import { BadReply } from './errors.js';

/** As in S3, which large-listings.ts counts on. Azure would give 5,000. */
const PAGE_BLOBS = 1000;

interface Page extends ListPage {
  readonly folders: readonly string[];
}

/** Where a listing goes on: in the first of these, which start names, and then through the others. */
type Position = readonly [starts: readonly string[], marker?: string | undefined];

/** An element that comes once is not parsed as a list. A name with a character that XML lacks has an attribute. */
type Several<Element> = Element | Element[] | undefined;
type Name = string | { readonly _: string };

interface Enumeration {
  readonly NextMarker?: string;
  readonly Blobs?: {
    readonly BlobPrefix: Several<{ readonly Name: Name }>;
    readonly Blob: Several<{
      readonly Name: Name;
      readonly VersionId?: string;
      readonly Properties?: Partial<Record<'Last-Modified' | 'Content-Length' | 'AccessTier' | 'ResourceType', string>>;
    }>;
  };
}

/** List Blobs, which leaves out deleted blobs, snapshots and old versions unless it is asked for them. */
export class AzureListing {
  readonly #connection: AzureConnection;
  readonly #hedge = new Hedge();

  constructor(connection: AzureConnection) {
    this.#connection = connection;
  }

  async page(prefix: string, token: string | undefined, { folders, signal }: ListOptions): Promise<ListPage> {
    checkPrefix(prefix);
    const [[start, ...rest], marker]: Position = token
      ? JSON.parse(token)
      : [folders ? await this.#startsOf(prefix, folders, signal) : ['']];
    if (start === undefined) return { objects: [], nextToken: undefined };
    const { objects, nextToken } = await this.request(prefix + start, { marker }, signal);
    const next: Position = nextToken ? [[start, ...rest], nextToken] : [rest];
    const first = folders ? `${prefix}${folders[0]}/` : '';
    return {
      objects: objects.filter(({ name }) => name >= first && isListed(name)),
      nextToken: next[0].length > 0 ? JSON.stringify(next) : undefined,
    };
  }

  /** The folders directly below `prefix` whose names start with `start`. */
  async folders(prefix: string, start: string, signal: AbortSignal | undefined): Promise<string[]> {
    const all: string[] = [];
    let marker: string | undefined;
    do {
      const page = await this.request(checkPrefix(prefix) + start, { marker, delimiter: '/' }, signal);
      all.push(...page.folders.map((folder) => folder.slice(prefix.length, -1)));
      marker = page.nextToken;
    } while (marker !== undefined);
    return all;
  }

  /** A page may be short, even empty, and yet not the last. */
  async request(
    start: string,
    paging: { readonly marker?: string | undefined; readonly delimiter?: '/'; readonly maxresults?: number },
    signal: AbortSignal | undefined,
  ): Promise<Page> {
    const connection = this.#connection;
    const all = {
      restype: 'container',
      comp: 'list',
      prefix: connection.prefix + start,
      maxresults: PAGE_BLOBS,
      ...paging,
    };
    const query = Object.fromEntries(Object.entries(all).flatMap(([key, value]) => (value ? [[key, `${value}`]] : [])));
    const reply = await this.#hedge.first(
      () => connection.send({ method: 'GET', to: 'container', query, signal }),
      (late) => late.destroy(),
    );
    const { Blobs, NextMarker } = await connection.readXml<Enumeration>(reply, 'EnumerationResults');
    if (Blobs === undefined || typeof NextMarker !== 'string' || NextMarker === paging.marker)
      throw new BadReply('the reply is not a complete listing');
    const nameOf = (name: Name): string =>
      (typeof name === 'string' ? name : decodeURIComponent(name._)).slice(connection.prefix.length);
    const objects = [Blobs.Blob ?? []].flat().flatMap(({ Name, VersionId, Properties = {} }): StoredObject[] => {
      connection.keepsDeleted ||= VersionId !== undefined;
      if (Properties.ResourceType === 'directory') return [];
      const [bytes, modifiedAt] = [Number(Properties['Content-Length']), new Date(Properties['Last-Modified'] ?? '')];
      if (Number.isNaN(bytes + modifiedAt.getTime()))
        throw new BadReply('the listing lacks the size or time of a blob');
      // It stays in that tier until it has been rehydrated, which is for good.
      const archived = Properties.AccessTier === 'Archive' && { isOffline: true, archiveClass: 'Archive' };
      return [{ name: nameOf(Name), bytes, modifiedAt, ...archived }];
    });
    const folders = [Blobs.BlobPrefix ?? []].flat().map(({ Name }) => nameOf(Name));
    return { objects, folders, nextToken: NextMarker || undefined };
  }

  /** A marker is opaque, so a run of folders is listed by the fewest starts of names that cover no other folder. */
  async #startsOf(prefix: string, [first, last]: readonly [string, string], signal?: AbortSignal): Promise<string[]> {
    if (first === last) return [checkPrefix(`${first}/`)];
    const shared = sharedLength(first, last);
    const all = (await this.folders(prefix, first.slice(0, shared), signal)).sort();
    const outside = [all.findLast((name) => name < first), all.find((name) => name > last)];
    const startOf = (name: string): string => {
      const lengths = outside.map((other) => (other === undefined ? shared : sharedLength(name, other) + 1));
      return `${name}/`.slice(0, Math.max(...lengths));
    };
    return [...new Set(all.filter((name) => name >= first && name <= last).map(startOf))];
  }
}

function sharedLength(a: string, b: string): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}
