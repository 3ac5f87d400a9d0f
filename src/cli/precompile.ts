// Run by the build and by an install, since the cache suits only the Node.js that makes it.
import { writeCache } from './code-cache.js';

writeCache();
