// Whether a cluster has subscriptions, from the file of pg_subscription.
import { readSharedCatalog } from './shared-catalog.js';

const PG_SUBSCRIPTION_OID = 6100;

/** False only when the files prove that there is none. WAL that awaits replay may still create one. */
export function mayHaveSubscriptions(dir: string): Promise<boolean> {
  return readSharedCatalog(dir, PG_SUBSCRIPTION_OID).then(
    (rows) => rows.length > 0,
    // What is unreadable or malformed proves nothing.
    () => true,
  );
}
