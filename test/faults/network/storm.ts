import type { Dice } from '../../support/dice.js';
import type { Fault, SeenReply, SeenRequest } from '../../support/fault-proxy.js';
import type { Credentials } from './credentials.js';

const KINDS = [
  'reset',
  'stall',
  'stalled reply',
  'truncated upload',
  'truncated download',
  'truncated listing',
  'listing that ends early',
  'shed load',
  'lost reply',
  'expired credentials',
] as const;
type Kind = (typeof KINDS)[number];

/** Chooses the faults of a proxy, and counts them. */
export class Storm {
  readonly counts: Record<string, number>;
  readonly #kinds: Kind[];
  readonly #dice: Dice;
  readonly #credentials: Credentials | null;
  #requests = 0;
  #outage: { from: number; kind: Kind } | undefined;

  /** Without `credentials`, the store has a key that never expires. */
  constructor(dice: Dice, credentials: Credentials | null) {
    this.#kinds = KINDS.filter((kind) => credentials || kind !== 'expired credentials');
    this.counts = Object.fromEntries(this.#kinds.map((kind) => [kind, 0]));
    this.#dice = dice;
    this.#credentials = credentials;
  }

  /** One request in three fails from now on, and expired keys can be renewed. */
  gust() {
    this.#outage = undefined;
    this.#credentials?.renew();
  }

  /** The same for up to `requestsMax` requests. After them, one fault hits every request that it can. */
  outage(requestsMax: number) {
    this.gust();
    this.#outage = { from: this.#requests + this.#dice.between(1, requestsMax), kind: this.#dice.pick(this.#kinds) };
  }

  readonly rule = (request: SeenRequest): Fault | undefined => {
    const lasting = ++this.#requests >= this.#outage?.from ? this.#outage.kind : undefined;
    const refusal = this.#credentials?.refusalOf(request);
    if (refusal || (!lasting && !this.#dice.oneIn(3))) return refusal;
    const possible = this.#kinds.filter((kind) => canHit(kind, request) && kind === (lasting ?? kind));
    if (possible.length === 0) return undefined;
    // What has not happened yet goes first, so that a short run leaves nothing out. Stalls are slow, and so are rarer.
    const unseen = possible.find((kind) => this.counts[kind] === 0);
    const picked = this.#dice.pick(possible);
    const kind = unseen ?? (picked.startsWith('stall') && !lasting && !this.#dice.oneIn(4) ? 'reset' : picked);
    this.counts[kind]++;
    if (kind !== 'expired credentials') return this.#faultOf(kind);
    if (lasting) this.#credentials.expire();
    else this.#credentials.renew();
    return this.#credentials.refusalOf(request);
  };

  #faultOf(kind: Kind): Fault {
    const dice = this.#dice;
    // As from a gateway that passes on what it got before its own connection broke, here just after a tag.
    const endEarly = (reply: SeenReply) => {
      const ends = [...String(reply.body).matchAll(/>/g)].slice(0, -1).map(({ index }) => index + 1);
      reply.body = reply.body.subarray(0, dice.pick(ends));
    };
    return {
      reset: 'reset',
      stall: 'stall',
      'stalled reply': 'stall-reply',
      'truncated upload': 'truncate-upload',
      'truncated download': 'truncate',
      'truncated listing': 'truncate',
      'listing that ends early': { editReply: endEarly },
      'shed load': dice.pick([
        { status: 503, code: 'SlowDown' },
        { status: 429 },
        { status: 500, code: 'InternalError' },
      ]),
      'lost reply': 'lose-reply',
    }[kind];
  }
}

function canHit(kind: Kind, { method, url }: SeenRequest): boolean {
  const isListing = /list-type=|comp=list/.test(url);
  if (kind.includes('listing')) return isListing;
  if (kind === 'truncated download') return method === 'GET' && !isListing;
  if (kind === 'stalled reply') return method === 'GET';
  return kind === 'truncated upload' || kind === 'lost reply' ? method !== 'GET' : true;
}
