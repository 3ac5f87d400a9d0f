// A bundle of its own: see load.ts.
import { createHttpHeaders, createPipelineRequest } from '@azure/core-rest-pipeline';
import { parseXML } from '@azure/core-xml';
import { storageSharedKeyCredentialPolicy } from '@azure/storage-common';

export const packages = { createHttpHeaders, createPipelineRequest, parseXML, storageSharedKeyCredentialPolicy };
