// A bundle of its own: see load.ts.
export { createHttpHeaders, createPipelineRequest } from '@azure/core-rest-pipeline';
export { parseXML } from '@azure/core-xml';
export { storageSharedKeyCredentialPolicy } from '@azure/storage-common';
