// Run by the build, and for each self-contained package, since the cache suits only the Node.js that makes it.
import { writeCaches } from './code-cache.js';

writeCaches();
