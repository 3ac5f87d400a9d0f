// Run by the build and by an install, since the cache suits only the Node.js that makes it.
import { writeCaches } from './code-cache.js';

writeCaches();
